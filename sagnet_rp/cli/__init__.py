"""Flags in, a function called, results printed."""
