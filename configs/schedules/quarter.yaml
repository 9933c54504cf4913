# 500 steps.
trainer: {max_steps: 500}
