# TerraIncognita, from --data.root.
data: {name: terra_incognita, augment: {flip: 0.5}}
