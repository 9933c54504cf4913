# The one recipe of every method on the digits, fixed for ERM before any other ran.
base: [custom, resnet18, fine_tune, erm]
data:
  size: 32
  per_domain: 32
  single_source_factor: 1
  augment: {brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}
optimizer: {name: adamw, lr: 3e-4, classifier_lr_factor: 10, weight_decay: 0.01, warmup_steps: 10}
selection: {rule: last_step}
trainer: {max_steps: 150, val_every: 150, save_every: 150}
