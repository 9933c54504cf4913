"""Atomic writes, tensors, tables, figures and progress."""
