# DANN (Ganin et al. 2016): an adversary should fail to tell the sources apart by their features.
algorithm: dann
