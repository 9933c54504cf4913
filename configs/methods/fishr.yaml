# Fishr (Rame et al. 2022): the classifier's gradients should vary alike in every source.
algorithm: fishr
