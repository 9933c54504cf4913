# Colour changes and Fourier mix, at twice the learning rate.
base: strides.yaml
data:
  augment: {grayscale: 0.2, solarize: 0.1, invert: 0.1, fourier: 0.5}
optimizer: {lr: 2e-4}
