# Your own data: gentle augmentation that keeps colours, no cropped edges at evaluation, uneven classes.
usual: {backbone: a1_gentle, schedule: half}
data:
  eval_crop: none
  balance_classes: true
  augment: {crop_scale: [0.8, 1], brightness: 0.1, contrast: 0.1, saturation: 0.1, hue: 0}
selection: {metric: balanced_accuracy}
