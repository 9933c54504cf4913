# EFDMix (Zhang et al. 2022): feature distributions are blended with another image's.
layers:
  efdmix:
    class: sagnet_rp.layers.EFDMix
    strides: [4, 8]
    args: {p: 0.5}
