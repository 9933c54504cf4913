# Empirical risk minimisation: the mean cross-entropy alone. Every other method starts from it.
model:
  sr: {enabled: false}
  adversary: {weight: 0}
