# The a1 weights at half of their rate, for small datasets.
base: a1
optimizers: {full: {lr: 5e-4}}
model: {stride: none}
