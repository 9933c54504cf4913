# SAGM (Wang et al. 2023): the loss should be low a little uphill too, with a matching gradient.
algorithm: sagm
