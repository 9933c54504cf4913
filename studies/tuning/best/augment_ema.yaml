base: sr_augment.yaml
average.kind: ema
