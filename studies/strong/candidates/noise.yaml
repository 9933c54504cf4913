# DSU and label smoothing.
base: strides.yaml
layers:
  dsu: {class: sagnet_rp.layers.DSU, strides: [4, 8, 16], args: {p: 0.5}}
model: {label_smoothing: 0.1}
