# RSC (Huang et al. 2020): the features that the network leans on most are muted.
algorithm: rsc
