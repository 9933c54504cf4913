# RSC (Huang et al. 2020): the features that the network leans on most are muted.
overlay: true
base: erm
method: rsc
algorithm: rsc
