# An untuned schedule at about the FLOPs of `cpu`: 300 steps of 16 images a source at 128 px.
usual: {backbone: a1}
data: {size: 128, per_domain: 16}
trainer: {max_steps: 300, val_every: 100, save_every: 25}
