# VLCS, from --data.root.
data: {name: vlcs, augment: {flip: 0.5}}
