# The length of SagNet's authors: 2,000 steps of 32 images a source, at 224 px.
trainer: {max_steps: 2000}
