"""A classifier: an encoder with all of its preprocessing, a linear head, and the class names."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.errors import UserError
from sagnet_rp.hardware import autocast, exact_float32
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.backbones import WithoutInitialisation, classifier_prefixes, classifiers, empty_backbone
from sagnet_rp.models.hooks import with_features
from sagnet_rp.models.probe import Anchor
from sagnet_rp.models.statistics import ClassStatistics, Head

BATCH = 64
CPU_PIXELS = 8 * 224**2
"""The pixels that a CPU passes through a network at once. With four times as many, DINOv2 took half as long again."""
Forward = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From a network's input to its logits and its features."""


@dataclass(frozen=True)
class Unadapted:
    """What a model was before it was adapted to a site, so that adapting again starts afresh with more labels."""

    site: str
    weights: dict[str, Tensor]
    """Those that adapting changes: the head's, and batch norm's statistics."""
    statistics: ClassStatistics | None
    taught: dict[str, Tensor]
    """The features `(V, D)` of the site's labelled images, by their content, in case their files are gone."""


class Classifier(nn.Module):
    """The plain backbone, with its `classes` and `preprocessing`: `model(model.preprocessing(path)[None])`."""

    def __init__(
        self,
        name: str,
        backbone: Any,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        imagenet_head: nn.Linear | None = None,
        precision: str = "float32",
    ) -> None:
        super().__init__()
        self.name, self.backbone, self.classes, self.preprocessing = name, backbone, list(classes), preprocessing
        self.imagenet_head = imagenet_head
        self.precision = precision
        """That of the features to which the head and the calibration were fitted."""
        self.encoder: Any = None
        """While the backbone is frozen: its `FrozenEncoder`, which gives the features of files from the cache."""
        self.is_fitted = False
        """Whether the head has learnt anything."""
        self.anchor: Anchor | None = None
        """What a probe starts from, and is held near."""
        self.has_frozen_norm = False
        """Whether batch norm kept its pretrained statistics, which then say nothing of the sources."""
        self.statistics: ClassStatistics | None = None
        """Those of the features that it learnt from."""
        self.unadapted: Unadapted | None = None

    @classmethod
    def from_weights(
        cls, name: str, state: Mapping[str, Tensor], classes: Sequence[str], preprocessing: Preprocessing, *rest: Any
    ) -> Self:
        """Return a classifier in evaluation mode. It draws no random numbers."""
        with torch.random.fork_rng(devices=[]), WithoutInitialisation():
            backbone = empty_backbone(name, len(classes), preprocessing.size)
        backbone.load_state_dict(state)
        return cls(name, backbone, classes, preprocessing, *rest).eval()

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits, in the order of `classes`."""
        return self._mean_of_views(self.backbone(self.preprocessing.turned(images)))

    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and the head's input, which `imagenet_head` takes too."""
        logits, features = self.of_each_view(images)
        return self._mean_of_views(logits), self._mean_of_views(features)

    def of_each_view(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and the features, with a row for each view of each image."""
        return with_features(self.backbone, self.backbone, self.preprocessing.turned(images))

    def logits_of_each_view(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the same with features of no width, which needs no hook on the classifier."""
        logits = self.backbone(self.preprocessing.turned(images))
        return logits, logits[:, :0]

    def batches(self, samples: Sequence[Sample], size: int = BATCH) -> Iterator[Tensor]:
        """Yield these images as the network's input, on its device."""
        paths = [sample.path for sample in samples]
        for pixels in self.preprocessing.batches(paths, size):
            yield self.preprocessing.to_input(pixels.to(self.device))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def place(self, device: torch.device) -> Self:
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def has_linear_head(self) -> bool:
        found = self.backbone.get_classifier()
        return isinstance(found, nn.Linear) and found.bias is not None

    def get_head(self) -> Head:
        """Return a copy of the last layer on the CPU. Of a distilled ViT's two, it is the class token's."""
        layers = classifiers(self.backbone)
        if getattr(layers[0], "bias", None) is None:
            raise UserError(f"{self.name} has no classifier with a weight and a bias")
        share = 1 / len(layers) if len(layers) > 1 and not layers[1].weight.any() else 1  # after `set_head`
        return Head(layers[0].weight.detach().flatten(1).cpu(), layers[0].bias.detach().cpu()).scaled(share)

    @torch.no_grad()
    def set_head(self, head: Head) -> None:
        """Make this the whole classifier. A distilled ViT averages two layers, of which the second falls silent."""
        first, *others = classifiers(self.backbone)
        weight, bias = head.scaled(1 + len(others))
        first.weight.copy_(weight.view_as(first.weight))
        first.bias.copy_(bias)
        for parameter in nn.ModuleList(others).parameters():
            parameter.zero_()

    def batch_norms(self) -> list[_BatchNorm]:
        """Return the layers that keep statistics, from the input on."""
        return [layer for layer in self.modules() if isinstance(layer, _BatchNorm) and layer.running_mean is not None]

    def weights(self) -> dict[str, Tensor]:
        """Return a copy of the backbone's state on the CPU, as timm names it."""
        return plain_weights(self.backbone)

    def head_and_norm_weights(self) -> dict[str, Tensor]:
        """Return the part of `weights` that is the head's, or batch norm's statistics."""
        heads = classifier_prefixes(self.backbone)
        return {
            name: value.to("cpu", copy=True)
            for name, value in self.backbone.state_dict().items()
            if name.startswith(heads) or name.endswith(("running_mean", "running_var"))
        }

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Replace some or all of `weights`."""
        self.backbone.load_state_dict(self.backbone.state_dict() | dict(weights))

    def _mean_of_views(self, rows: Tensor) -> Tensor:
        count = self.preprocessing.view_count
        if count == 1:
            return rows
        return rows.unflatten(0, (-1, count)).mean(1, dtype=torch.promote_types(rows.dtype, torch.float32))


@exact_float32()
def run_network(
    module: nn.Module, forward: Forward, preprocessing: Preprocessing, batches: Iterable[Tensor], precision: str
) -> tuple[Tensor, Tensor]:
    """Return the logits and the features of batches of uint8 images, on the CPU and in at least float32."""
    like = next(chain(module.parameters(), module.buffers()), torch.empty(0))
    dtype = torch.promote_types(like.dtype, torch.float32)
    all_logits, all_features = [], []
    with evaluation_mode(module), autocast(like.device, precision):
        for pixels in _in_small_batches(batches, preprocessing) if like.is_cpu else batches:
            logits, features = forward(preprocessing.to_input(pixels.to(like.device)).to(dtype))
            all_logits.append(logits.flatten(1).to("cpu", dtype, copy=True))
            all_features.append(features.flatten(1).to("cpu", dtype, copy=True))  # a class token is a view of all
    if not all_logits:
        return torch.empty(0, 0), torch.empty(0, 0)
    if not all(part.isfinite().all() for part in (*all_logits, *all_features)):
        raise UserError(
            "the model gives outputs that are not finite: its training has diverged, or its weights are damaged"
        )
    return torch.cat(all_logits), torch.cat(all_features)


def _in_small_batches(batches: Iterable[Tensor], preprocessing: Preprocessing) -> Iterator[Tensor]:
    """Yield the same images in batches of about `CPU_PIXELS`, which counts all their views."""
    size = preprocessing.at_once(CPU_PIXELS // preprocessing.size**2)
    for pixels in batches:
        yield from pixels.split(size)


@contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """Turn gradients and randomness off. Each layer then gets its own mode back, as batch norm may be frozen."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes.items():
            part.training = training


def plain_weights(module: nn.Module) -> dict[str, Tensor]:
    """Return a contiguous copy of the state dict, on the CPU."""
    state = module.state_dict()
    return {name: value.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, value in state.items()}
