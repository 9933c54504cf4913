# Stronger augmentation, for any method: smaller crops, and colour changes that leave only shape intact.
data:
  augment: {crop_scale: [0.35, 1], grayscale: 0.2, solarize: 0.1, invert: 0.1, posterize: 0.1}
