# Every weight of a pretrained transformer learns. A ResNet's rates would take it to chance.
overlay: true
model: {tuning: full, dropout: 0}
optimizer:
  name: adamw
  lr: 2e-5
  classifier_lr_factor: 10
  layer_decay: 0.8
  weight_decay: 0.05
  decay_norms: false
  clip: 1
  warmup_steps: 50
