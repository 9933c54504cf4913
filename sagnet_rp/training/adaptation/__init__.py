"""Training with pictures from the target: which pictures, their labels, their batches and their losses."""
