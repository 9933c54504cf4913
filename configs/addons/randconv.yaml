# RandConv (Xu et al. 2021), on any method: each image is blended with a random convolution of itself.
data:
  augment: {randconv: 1}
