# TrivialAugment, RandConv and grey images.
base: start.yaml
data:
  augment: {trivial: 1, randconv: 0.5, grayscale: 0.1}
