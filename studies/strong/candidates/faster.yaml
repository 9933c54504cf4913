base: augment.yaml
optimizer: {lr: 3e-4}
