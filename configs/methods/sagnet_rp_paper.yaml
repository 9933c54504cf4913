# SagNet with RP exactly as the text of its paper has it.
base: sagnet
model:
  sr: {rp: paper}
  cr: {rp: paper}
