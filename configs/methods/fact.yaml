# FACT (Xu et al. 2021): Fourier mixes, and a moving-average teacher that should agree across them.
algorithm: fact
