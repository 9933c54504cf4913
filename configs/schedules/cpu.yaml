# For two cores: 400 steps of 8 images a source at 160 px, by default on the a1 weights.
usual: {backbone: a1}
data: {size: 160, per_domain: 8}
trainer: {max_steps: 400, val_every: 100, save_every: 25}
