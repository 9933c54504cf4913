base: sr_augment.yaml
model.stride: 4
