# The demo: a tiny SagNet, from nothing, on generated shapes in four styles. It downloads nothing.
# sagnet-rp train -c demo
data:
  name: demo
  target: sketch
  size: 48
  eval_crop: 1
  per_domain: 16
  augment: {crop_scale: [0.7, 1], flip: 0.5}
model: {backbone: test_resnet, weights: random, stride: 4, dropout: 0.1}
optimizer: {name: adamw, lr: 4e-3, weight_decay: 0.01, warmup_steps: 20}
trainer: {max_steps: 300, val_every: 100, save_every: 100}
