# A short recipe for two cores, chosen by source validation.
overlay: true
base: a1
data: {size: 160, per_domain: 8}
trainer: {max_steps: 400, val_every: 100, save_every: 25}
