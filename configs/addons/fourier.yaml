# Fourier mix (Xu et al. 2021), on any method: each image keeps its phase and blends its amplitude with another's.
data:
  augment: {fourier: 1}
