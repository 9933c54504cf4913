# TrivialAugment (Müller and Hutter 2021), on any method: one of 14 operations an image, at a random strength.
data:
  augment: {trivial: 1}
