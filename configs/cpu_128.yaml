# The untuned short recipe, at about the FLOPs of `cpu`. The adversary study and the scale benchmark use it.
overlay: true
base: a1
data: {size: 128, per_domain: 16}
trainer: {max_steps: 300, val_every: 100, save_every: 25}
