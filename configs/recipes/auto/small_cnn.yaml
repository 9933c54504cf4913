# A quick ResNet-18 with turns, zooms and early style randomization, for images with no upright.
base: [custom, resnet18, fine_tune, no_adversary]
data: {size: 64, per_domain: 8, symmetry: all, zoom: [0.45, 1.5]}
model: {stride: 4}
optimizer: {name: adamw, lr: 3e-4, classifier_lr_factor: 10, weight_decay: 0.01, warmup_steps: 10}
trainer: {max_steps: 150, val_every: 150, save_every: 150}
