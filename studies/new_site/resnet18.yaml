# The plain fine-tuned ResNet-18. It is told each dataset's symmetry, which `auto` has to find out.
base: [custom, resnet18, fine_tune, erm]
data:
  size: 96
  per_domain: 8
  augment: {brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}
optimizer: {name: adamw, lr: 3e-4, classifier_lr_factor: 10, weight_decay: 0.01, warmup_steps: 10}
trainer: {max_steps: 300, val_every: 100, save_every: 300}
method: resnet18
