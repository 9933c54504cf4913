# MIRO (Cha et al. 2022): each stage's features stay near the pretrained network's.
algorithm: miro
