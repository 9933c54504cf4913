# Office-31 (Saenko et al. 2010), from --data.root.
data: {name: office_31, augment: {flip: 0.5}}
