base: sr_augment.yaml
model.dropout: 0
