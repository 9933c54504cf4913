# CDAN (Long et al. 2018): DANN on the product of the features and the predicted probabilities.
algorithm: cdan
