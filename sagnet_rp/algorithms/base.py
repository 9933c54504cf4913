"""What an algorithm is made of: the batch that it gets, the network that it calls, and its base class."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sagnet_rp.settings.plugins import Range


@dataclass(frozen=True)
class Batch:
    """The same number of images from each source, one source after the other."""

    images: Tensor
    """`(B, 3, H, W)`, augmented and normalised."""
    labels: Tensor
    """Each image's class."""
    domains: Tensor
    """Each image's source, numbered in sorted order."""
    sources: int
    """The number of sources."""
    step: int
    """Optimizer steps taken so far."""
    steps: int
    """The run's length."""
    label_smoothing: float = 0.0

    def by_source(self, values: Tensor) -> Tensor:
        """`(B, ...)` as `(sources, B / sources, ...)`."""
        return values.unflatten(0, (self.sources, -1))

    def cross_entropy(self, logits: Tensor, labels: Tensor | None = None, reduction: str = "mean") -> Tensor:
        """With the run's label smoothing, against the batch's labels unless others are given."""
        labels = self.labels if labels is None else labels
        return cross_entropy(logits, labels, reduction=reduction, label_smoothing=self.label_smoothing)

    def risks(self, logits: Tensor, labels: Tensor | None = None) -> Tensor:
        """Each source's mean cross-entropy, `(sources,)`."""
        return self.by_source(self.cross_entropy(logits, labels, reduction="none")).mean(1)


class Output(NamedTuple):
    logits: Tensor
    """`(B, classes)`, in at least float32."""
    features: Tensor
    """The classifier's input, which is after dropout, `(B, channels)`, in at least float32."""
    stages: dict[int, Tensor]
    """The maps that were asked for: `(B, C, H, W)` at a CNN's stride, `(B, C, T, 1)` after a ViT's block."""


class Network(Protocol):
    """The network in training, with whatever style randomization and layers the run has."""

    def __call__(self, images: Tensor, stages: Sequence[int] = (), labels: Tensor | None = None) -> Output:
        """Give `labels`, as classes or probabilities, with images that you changed: the style head learns from them."""

    @property
    def classifier(self) -> nn.Linear:
        """The last layer."""

    def classify(self, features: Tensor) -> Tensor:
        """Logits for pooled features."""

    def autocast(self) -> AbstractContextManager[Any]:
        """The run's mixed precision, for a large module of your own. Elsewhere an algorithm runs in float32."""


class Algorithm(nn.Module):
    """Turns a batch into named losses, whose sum is minimised. Its parameters and buffers train and resume.

    The constructor gets the config's `args`, and those of these that it has a parameter for: `channels` (of the
    pooled features), `classes` and `sources` (their numbers), and `backbone` (a copy of the starting network).
    """

    search: ClassVar[Mapping[str, Range]] = {}
    """The ranges that a random search draws the constructor's arguments from."""
    rate_factor: ClassVar[float] = 1.0
    """Its own parameters learn this many times faster than the network's."""
    version: ClassVar[int] = 1
    """A shipped class raises this when its results change. A user's class is known by a hash of its source."""

    def forward(self, batch: Batch, network: Network) -> Mapping[str, Tensor]:
        """Scalars by name. TensorBoard shows each as `loss/NAME`."""
        raise NotImplementedError

    def restarts_optimizer(self, step: int, steps: int) -> bool:
        """Whether Adam forgets its moments before this step, as it should where a penalty's weight jumps."""
        return False


class ERM(Algorithm):
    """The mean cross-entropy, and nothing else."""

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        return {"content": batch.cross_entropy(network(batch.images).logits)}
