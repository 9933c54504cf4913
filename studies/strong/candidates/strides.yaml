# Styles are mixed at strides 4 and 16 as well, and evaluation sees the whole image.
base: start.yaml
data: {eval_crop: 1}
layers:
  mixstyle: {class: sagnet_rp.layers.MixStyle, strides: [4, 16], args: {p: 0.5}}
