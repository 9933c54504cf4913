# Mixup between sources (Yan et al. 2020): images and labels of two sources are blended.
overlay: true
base: erm
method: mixup
algorithm: mixup
