# DomainBed's protocol (Gulrajani and Lopez-Paz 2021): ResNet-50, Adam, and 20 draws for each seed.
# sagnet-rp sweep -c pacs/domainbed --methods erm coral --published domainbed --keep winners --out runs/domainbed
base: [pacs, resnet50, fine_tune, erm, domainbed]
method: erm
model: {dropout: 0}
optimizer: {schedule: constant}
trainer: {max_steps: 5000, val_every: 300, save_every: 300}
sweep:
  draws: 20
  ranges:
    optimizer.lr: log:1e-5:3.162e-4
    optimizer.weight_decay: log:1e-6:1e-2
    data.per_domain: log:8:45.25:int
    model.dropout: [0, 0.1, 0.5]
