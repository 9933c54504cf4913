# DSU (Li et al. 2022): noise is added to feature statistics.
layers:
  dsu:
    class: sagnet_rp.layers.DSU
    strides: [2, 4, 8, 16, 32]
    args: {p: 0.5}
