# A recipe small enough for two float32 cores, fixed beforehand and tuned on nothing.
overlay: true
data: {size: 112, per_domain: 8}
trainer: {max_steps: 200, val_every: 100, save_every: 25}
