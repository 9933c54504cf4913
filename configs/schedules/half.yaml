# 1,000 steps.
trainer: {max_steps: 1000, val_every: 100, save_every: 100}
