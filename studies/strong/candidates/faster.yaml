# Three times the learning rate.
base: augment.yaml
optimizer: {lr: 3e-4}
