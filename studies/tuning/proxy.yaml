# A stand-in for the `cpu` schedule, at a ninth of its FLOPs on two sources. The faster classifier makes up for few steps.
overlay: true
base: a1
data: {size: 128, per_domain: 8}
optimizer: {classifier_lr_factor: 10, warmup_steps: 10}
trainer: {max_steps: 100, val_every: 100, save_every: 100}
