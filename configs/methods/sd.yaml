# Spectral decoupling (Pezeshki et al. 2021): a penalty on the squared logits.
overlay: true
base: erm
method: sd
algorithm: sd
