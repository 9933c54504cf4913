# MixStyle (Zhou et al. 2021): feature statistics are blended with another image's.
layers:
  mixstyle:
    class: sagnet_rp.layers.MixStyle
    strides: [4, 8]
    args: {p: 0.5}
