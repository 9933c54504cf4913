base: sr_augment.yaml
model.freeze_norm: true
