# 300 steps, which a probe takes where an algorithm, a layer, SAM or an average is added.
trainer: {max_steps: 300, val_every: 100}
