# The backbone stays frozen, and a classifier is fitted to its cached features.
# The optimizer and the steps count only where an algorithm, a layer, SAM or an average is added.
overlay: true
model:
  tuning: probe
  sr: {enabled: false}
  adversary: {weight: 0}
optimizer: {name: adamw, lr: 1e-4, classifier_lr_factor: 1, layer_decay: 1, weight_decay: 0, clip: none, warmup_steps: 20}
trainer: {max_steps: 300, val_every: 100}
