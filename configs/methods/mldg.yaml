# MLDG (Li et al. 2018): a step on one source should help on another.
algorithm: mldg
