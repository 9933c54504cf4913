"""The shipped algorithms. A config names each in lower case; a user's own enters the same way: see docs/algorithms.md."""

from sagnet_rp.algorithms.erm import ERM

__all__ = ["ERM"]
