# SAM (Foret et al. 2021), on top of any method: the gradient is taken again, a little uphill.
optimizer: {sam: 0.05}
