"""One run: the Lightning module, optimizers, averaging, selection, the Trainer and the run folder."""
