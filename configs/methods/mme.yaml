# MME (Saito et al. 2019): minimax entropy on the target's images, with a few of its labels.
algorithm: mme
