# Ablation: SagNet's adversary, without style randomization.
model:
  adversary: {weight: 0.1}
