# Spectral decoupling (Pezeshki et al. 2021): a penalty on the squared logits.
algorithm: sd
