# VREx (Krueger et al. 2021): every source should have the same risk.
algorithm: vrex
