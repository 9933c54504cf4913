# IRM (Arjovsky et al. 2019): one classifier should be the best for every source at once.
overlay: true
base: erm
method: irm
algorithm: irm
