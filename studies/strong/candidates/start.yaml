# SagNet made cheap: small batches, AdamW, growing images, and the adversary on every fourth step.
base: pacs/sagnet
data:
  per_domain: 8
  augment: {start_size: 128, full_size_from: 0.6}
model:
  dropout: 0
  adversary: {every: 4}
optimizer: {name: adamw, lr: 1e-4, classifier_lr_factor: 10, weight_decay: 0.05, decay_norms: false, warmup_steps: 30}
average: {kind: ema, norm_batches: 40}
selection: {rule: last_step}
trainer: {max_steps: 700, val_every: 700, save_every: 350}
