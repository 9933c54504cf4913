# SagNet with style randomization between random projections for half of the images.
base: sagnet
model:
  sr: {rp: fast, rp_share: 0.5}
