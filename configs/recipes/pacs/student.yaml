# A ResNet-18 that learns from the sources, and from a teacher's labels for half of the target's images.
# sagnet-rp train -c pacs/student --data.target sketch --adaptation.teacher runs/clip/sketch/seed0
base: pacs/no_adversary
data: {size: 160, per_domain: 8}
optimizer: {name: adamw, lr: 1e-4, classifier_lr_factor: 10, weight_decay: 0.01, warmup_steps: 20}
trainer: {max_steps: 400, val_every: 100, save_every: 25}
adaptation:
  target_share: 0.5
  teacher: runs/clip/{target}/seed0
  consistency: 0
