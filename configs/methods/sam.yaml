# SAM (Foret et al. 2021), on top of any method: the gradient is taken again, a little uphill.
overlay: true
optimizer: {sam: 0.05}
