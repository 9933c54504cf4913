# The one recipe of every method on the blood cells.
base: [custom, resnet18, fine_tune, erm]
data:
  size: 96
  per_domain: 8
  symmetry: all
  zoom: [0.45, 1.5]
  augment: {brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}
optimizer: {name: adamw, lr: 3e-4, classifier_lr_factor: 10, weight_decay: 0.01, warmup_steps: 10}
trainer: {max_steps: 150, val_every: 150, save_every: 150}
