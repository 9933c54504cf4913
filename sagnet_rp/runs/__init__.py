"""A run's folder: its settings, its model, its result and its provenance."""
