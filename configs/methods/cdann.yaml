# CDANN (Li et al. 2018): an adversary that knows the class should fail to tell the sources apart.
algorithm: cdann
