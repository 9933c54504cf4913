"""Sharpness-aware minimisation (SAM; Foret et al. 2021), for each batch and device on its own."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase


class Ascent:
    """Moves the weights uphill by `radius` for a second pass. `undo` follows that pass's backward.

    Both passes start from the same buffers, and what is kept is the first pass's, taken at the true weights.
    """

    def __init__(
        self, module: nn.Module, stateful: list[nn.Module], losses: Callable[[], dict[str, Tensor]], radius: float
    ) -> None:
        self.owners = [*stateful, *(part for part in module.modules() if isinstance(part, _NormBase))]
        before = self._copy_buffers()
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        value = torch.stack([*losses().values()]).sum()
        with torch.autocast(value.device.type, enabled=False):
            found = torch.autograd.grad(value, trained, allow_unused=True)
        self.buffers = self._copy_buffers()
        self._set_buffers(before)
        self.moved: list[Tensor] = [p for p, gradient in zip(trained, found, strict=True) if gradient is not None]
        gradients = [gradient for gradient in found if gradient is not None]
        with torch.no_grad():
            self.weights = [parameter.clone() for parameter in self.moved]
            length = nn.utils.get_total_norm(gradients)
            torch._foreach_add_(self.moved, torch._foreach_mul(gradients, radius / (length + 1e-12)))
        torch.clear_autocast_cache()  # it holds 16-bit copies of the weights as they were

    @torch.no_grad()
    def undo(self) -> None:
        torch._foreach_copy_(self.moved, self.weights)
        self._set_buffers(self.buffers)

    def _copy_buffers(self) -> list[Tensor]:
        return [buffer.detach().clone() for owner in self.owners for buffer in owner.buffers()]

    @torch.no_grad()
    def _set_buffers(self, values: list[Tensor]) -> None:
        for buffer, value in zip([buffer for owner in self.owners for buffer in owner.buffers()], values, strict=True):
            buffer.copy_(value)
