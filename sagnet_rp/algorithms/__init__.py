"""The shipped algorithms. A config names each in lower case; docs/algorithms.md adds a user's own."""

from sagnet_rp.algorithms.erm import ERM

__all__ = ["ERM"]
