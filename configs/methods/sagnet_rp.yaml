# SagNet with style randomization between random projections for half of the images.
overlay: true
base: methods/sagnet
method: sagnet_rp
model:
  sr: {rp: fast, rp_share: 0.5}
