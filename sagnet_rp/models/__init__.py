"""Backbones, weights files, the split, probes, LoRA and the saved classifier."""
