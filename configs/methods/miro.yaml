# MIRO (Cha et al. 2022): each stage's features stay near the pretrained network's.
algorithm: miro
needs: {model: {freeze_norm: true}}  # the network that it stays near has the pretrained statistics
