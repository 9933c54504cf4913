# A quarter of the pixels and an eighth of the images of `pacs/dinov2`, for two cores.
# The rate rises as the steps fall, so that their product stays about the same.
overlay: true
data: {size: 112, per_domain: 8}
optimizer: {lr: 2e-4, warmup_steps: 12}
trainer: {max_steps: 120, val_every: 120}
