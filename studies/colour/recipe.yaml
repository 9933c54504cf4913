# The recipe of the colour study; README.md has the commands.
data:
  target: agree10
  size: 32
  eval_crop: none
  per_domain: 128
  augment: {flip: 0.5, crop_scale: [0.8, 1], brightness: 0, contrast: 0, saturation: 0, hue: 0}
model: {backbone: test_resnet, weights: random, stride: 4, dropout: 0}
optimizer: {name: adamw, lr: 3e-3, weight_decay: 0.01}
trainer: {max_steps: 120, val_every: 120, save_every: 120, precision: float32}
selection: {rule: last_step}
