"""A network under study, wherever it came from, and how to run it over pictures without changing it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import Tensor, nn

from sagnet_rp import hardware
from sagnet_rp.data.preprocessing import Preprocessing
from sagnet_rp.errors import UserError

Forward = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Observer:
    name: str
    module: nn.Module
    """Holds every weight that the functions below use."""
    preprocessing: Preprocessing
    logits: Forward
    embed: Forward
    """Penultimate features."""
    classes: Sequence[str] | None = None
    """The names of the logits. Without them, 1,000 logits are taken for ImageNet's."""
    imagenet_head: Forward | None = None
    """The backbone's original classifier, from `embed`'s result to ImageNet's 1,000 classes."""

    @property
    def device(self) -> torch.device:
        return next(chain(self.module.parameters(), self.module.buffers()), torch.empty(0)).device

    def run(self, forward: Forward, views: Iterable[Tensor], precision: str = "float32") -> Tensor:
        """`forward` over batches of uint8 views, with this model's normalisation: float32 `(N, D)`, on the host."""
        device = self.device
        with evaluation_mode(self.module), hardware.autocast(device, precision):
            batches = (self.preprocessing.to_input(batch.to(device)) for batch in views)
            outputs = torch.cat([self._apply(forward, batch).flatten(1).float() for batch in batches]).cpu()
        if not outputs.isfinite().all():
            raise UserError(f"{self.name} gives outputs that are not finite")
        return outputs

    def _apply(self, forward: Forward, images: Tensor) -> Tensor:
        try:
            output = forward(images)
        except (RuntimeError, AssertionError) as error:  # timm asserts a fixed input size
            raise UserError(f"{self.name} failed on input of shape {tuple(images.shape)}: {error}") from error
        if not isinstance(output, Tensor):
            raise UserError(f"{self.name} returns {type(output).__name__}: wrap it so that it returns one tensor")
        return output

    def sized(self, size: int) -> "Observer":
        """For inputs of `size` px. Position embeddings are resampled, in place: not for a model that is borrowed."""
        if size != self.preprocessing.size:
            resizable = (part for part in self.module.modules() if hasattr(part, "set_input_size"))
            if (outermost := next(resizable, None)) is not None:
                outermost.set_input_size(img_size=(size, size))  # type: ignore[operator]
        return replace(self, preprocessing=replace(self.preprocessing, size=size))


@contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """No gradients and no randomness. Each layer then gets its own mode back: batch norm may have been frozen."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes.items():
            part.training = training
