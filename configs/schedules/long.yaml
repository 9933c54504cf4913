# 15,000 steps, for datasets of DomainNet's size.
trainer: {max_steps: 15000, val_every: 2500, save_every: 500}
