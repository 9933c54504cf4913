# Ablation: style randomization, without SagNet's adversary.
model:
  sr: {enabled: true}
