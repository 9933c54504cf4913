# SagNet (Nam et al. 2021): style randomization, and an adversary behind content randomization.
model:
  sr: {enabled: true}
  adversary: {weight: 0.1}
