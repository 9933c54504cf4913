"""SagNet: SR and CR, the two-headed network, and the adversary."""
