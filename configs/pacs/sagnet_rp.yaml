# SagNet with SR between random projections for half of the images: the best form that the tuning found.
base: pacs/sagnet
model:
  sr: {rp: fast, rp_share: 0.5}
