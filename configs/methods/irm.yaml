# IRM (Arjovsky et al. 2019): one classifier should be the best for every source at once.
algorithm: irm
