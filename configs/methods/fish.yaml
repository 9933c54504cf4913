# Fish (Shi et al. 2022): a step on each source in turn, of which the weights keep a share.
algorithm: fish
