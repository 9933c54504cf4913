"""Which images of a source make up a batch: a pure function of the seed and the batch's number."""

from functools import lru_cache

import numpy as np


@lru_cache(maxsize=64)
def _permutation(count: int, *seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)


class Sampler:
    """Goes through a source in shuffled passes, or, when `balanced`, draws a class and then one of its images."""

    def __init__(self, labels: np.ndarray, balanced: bool, *seed: int) -> None:
        self.count, self.balanced, self.seed = len(labels), balanced, seed
        self.by_class = np.argsort(labels, kind="stable")
        _, self.class_starts, self.class_sizes = np.unique(labels[self.by_class], return_index=True, return_counts=True)

    def draw(self, batch: int, size: int) -> np.ndarray:
        if self.balanced:
            rng = np.random.default_rng([*self.seed, batch])
            classes = rng.integers(len(self.class_sizes), size=size)
            return self.by_class[self.class_starts[classes] + rng.integers(self.class_sizes[classes])]
        places = (divmod(position, self.count) for position in range(batch * size, (batch + 1) * size))
        return np.array([_permutation(self.count, *self.seed, epoch)[place] for epoch, place in places])
