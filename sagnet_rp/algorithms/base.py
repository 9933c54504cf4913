"""What an algorithm is made of: the batch that it gets, the network that it calls, and its base class."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sagnet_rp.layers.sources import sources_of
from sagnet_rp.settings.plugins import Range


@dataclass(frozen=True)
class TargetBatch:
    """The images of a new site in one step: first the few with labels, if there are any, and then the others."""

    images: Tensor
    labels: Tensor | None
    """The classes of the first images. None in a run without labels from the site."""

    @property
    def unlabelled(self) -> Tensor:
        return self.images if self.labels is None else self.images[len(self.labels) :]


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
    target: TargetBatch | None = None
    """The new site's images, in a run that adapts. `network.of_target()` has the network's output for them."""

    def rows_of(self, source: int) -> slice:
        """Return where one source's images lie in the batch."""
        each = len(self.labels) // self.sources
        return slice(source * each, (source + 1) * each)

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

        `rows` says which of the batch the images are, for layers that ask. The whole batch needs none.
        `weights` stand in for `parameters()`; such a pass leaves batch norm's statistics alone.
        """

    def of_target(self, labelled: bool = False) -> Output:
        """The output for the target's unlabelled images, or for its labelled ones. It costs no further pass.

        They pass the network together with the batch, so they share its batch norm and lend it their styles.
        """

    def step(self, loss: Tensor) -> None:
        """Take a step of the run's optimizer on this loss at once. The algorithm must say `takes_inner_steps`."""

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
    pooled features), `classes` and `sources` (their numbers), `domains` (the sources, and the target if the run has
    its images), and `backbone` (a copy of the starting network).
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
    compares_domains: ClassVar[bool] = False
    """Whether it is plain ERM on a single domain. Such a run is refused."""
    uses_target: ClassVar[bool] = False
    """Whether it learns from `batch.target`, which then counts as a domain."""
    needs_target: ClassVar[bool] = False
    """Whether a run without a target's images is refused."""
    learns_target_labels: ClassVar[bool] = False
    """Whether its own losses cover `batch.target.labels`. Otherwise their cross-entropy is added to them."""
    takes_inner_steps: ClassVar[bool] = False
    """Whether it calls `network.step`, which goes with one device, no accumulation and no SAM."""
    version: ClassVar[int] = 1
    """A shipped class raises this when its results change. A user's class is known by a hash of its source."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        sources_of(cls, Algorithm)

    def forward(self, batch: Batch, network: Network) -> Mapping[str, Tensor]:
        """Return scalars by name. TensorBoard shows each as `loss/NAME`."""
        raise NotImplementedError

    def after_step(self, parameters: Sequence[nn.Parameter], step: int) -> None:
        """Runs without gradients once the optimizer has taken `step` steps. `parameters` are the network's."""

    def restarts_optimizer(self, step: int, steps: int) -> bool:
        """Whether Adam forgets its moments before this step, as it should where a penalty's weight jumps."""
        return False

    def rate_share(self, step: int, steps: int) -> float:
        """Return what the learning rate is multiplied by at this step."""
        return 1.0


class ERM(Algorithm):
    """The mean cross-entropy, and nothing else."""

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        return {"content": batch.cross_entropy(network(batch.images).logits)}
