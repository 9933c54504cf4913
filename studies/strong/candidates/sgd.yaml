# A probe first, and then SGD.
base: strides.yaml
optimizer: {name: sgd, lr: 0.002, classifier_lr_factor: 1, weight_decay: 5e-4}
model: {tuning: lp_ft}
