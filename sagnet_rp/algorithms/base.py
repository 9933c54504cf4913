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
    rate: float = 0.0
    """The learning rate of this step."""
    second_view: Tensor | None = None
    """The same images under another draw of the augmentation, if the algorithm says `wants_second_view`."""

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

    def __call__(
        self,
        images: Tensor,
        stages: Sequence[int] = (),
        labels: Tensor | None = None,
        rows: Tensor | slice | None = None,
        weights: Sequence[Tensor] | None = None,
    ) -> Output:
        """Give `labels`, as classes or probabilities, with images that you changed: the style head learns from them.

        `rows` says which of the batch the images are, unless they are a slice of it or the whole of it repeated.
        `weights` stand in for `parameters()`; such a pass leaves batch norm's statistics alone.
        """

    def parameters(self) -> list[nn.Parameter]:
        """The backbone's weights that learn."""

    def teacher(self, images: Tensor) -> Tensor:
        """The logits of the moving average that `teacher_decay` asks for, in evaluation mode and without gradients."""

    def to_pixels(self, images: Tensor) -> Tensor:
        """Without the normalisation, in [0, 1]."""

    def from_pixels(self, pixels: Tensor) -> Tensor:
        """Normalised, as the network takes them."""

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
    teacher_decay: float | None = None
    """With this, `network.teacher` is a moving average of the weights, which decays by it at each step."""
    saves_teacher: bool = False
    """Whether that teacher is the model that is validated and saved."""
    wants_second_view: ClassVar[bool] = False
    """Whether `batch.second_view` is filled in."""
    second_order: ClassVar[bool] = False
    """Whether it differentiates a gradient, for which a transformer needs its plain attention."""
    version: ClassVar[int] = 1
    """A shipped class raises this when its results change. A user's class is known by a hash of its source."""

    def forward(self, batch: Batch, network: Network) -> Mapping[str, Tensor]:
        """Scalars by name. TensorBoard shows each as `loss/NAME`."""
        raise NotImplementedError

    def after_step(self, parameters: Sequence[nn.Parameter], step: int) -> None:
        """Runs without gradients once the optimizer has taken `step` steps. `parameters` are the network's."""

    def restarts_optimizer(self, step: int, steps: int) -> bool:
        """Whether Adam forgets its moments before this step, as it should where a penalty's weight jumps."""
        return False


class ERM(Algorithm):
    """The mean cross-entropy, and nothing else."""

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        return {"content": batch.cross_entropy(network(batch.images).logits)}
