# Mixup between sources (Yan et al. 2020): images and labels of two sources are blended.
algorithm: mixup
