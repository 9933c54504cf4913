"""Which images there are, and which of them train, validate and are held out. Imports no torch."""
