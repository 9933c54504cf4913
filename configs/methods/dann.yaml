# DANN (Ganin et al. 2016): an adversary should fail to tell the sources apart by their features.
overlay: true
base: erm
method: dann
algorithm: dann
