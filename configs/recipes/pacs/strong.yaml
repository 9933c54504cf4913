# SagNet from the authors' weights in about a tenth of their arithmetic. studies/strong tells how it was chosen.
base: pacs/sagnet
data:
  per_domain: 8
  eval_crop: 1
  augment: {start_size: 128, full_size_from: 0.6}
model:
  dropout: 0
  adversary: {every: 4}
layers:
  mixstyle: {class: sagnet_rp.layers.MixStyle, strides: [4, 16], args: {p: 0.5}}
optimizer: {name: adamw, lr: 1e-4, classifier_lr_factor: 10, weight_decay: 0.05, decay_norms: false, warmup_steps: 30}
average: {kind: ema, norm_batches: 40}
selection: {rule: last_step}
trainer: {max_steps: 1700, val_every: 1700, save_every: 100}
