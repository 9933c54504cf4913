# SagNet with SR and CR between random projections: a {0,1} matrix and the warm start.
base: sagnet
model:
  sr:
    rp: &rp {preset: paper, matrix: binary, warm_start: true, solver: linear, bank: 16}
  cr:
    rp: *rp
