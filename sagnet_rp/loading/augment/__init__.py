"""Augmentation of whole batches, with parameters that are drawn on the host, one set an image."""
