"""A trained model at work: evaluate, predict, adapt and export."""
