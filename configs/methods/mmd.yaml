# MMD (Li et al. 2018): the sources' features should share their distribution, under a Gaussian kernel.
algorithm: mmd
