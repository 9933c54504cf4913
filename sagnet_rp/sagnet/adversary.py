"""The adversarial gradient, kept apart from the content gradient until it is clipped."""

from typing import Any

import torch
from timm.layers import LayerNorm2d, RmsNorm
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _NormBase

from sagnet_rp.errors import UserError
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.model import AdversarySettings

NORM_LAYERS = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm, LayerNorm2d, RmsNorm)


class Adversary(nn.Module):
    """Carries the gradient through the ordinary backward pass on a zero-valued parameter.

    So accumulation and DDP average it like any other gradient, and the clip applies to that average.
    """

    steps: Tensor
    clipped_steps: Tensor

    def __init__(self, extractor: nn.Module, settings: AdversarySettings) -> None:
        super().__init__()
        self.settings = settings
        owners = [m for m in extractor.modules() if settings.parameters == "all" or isinstance(m, NORM_LAYERS)]
        self.trained = [p for owner in owners for p in owner.parameters(recurse=False) if p.requires_grad]
        if not self.trained:
            raise UserError("the extractor has no norm layer for the adversary: set --model.adversary.parameters all")
        self.carrier = nn.Parameter(torch.zeros(sum(parameter.numel() for parameter in self.trained)))
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("clipped_steps", torch.tensor(0))

    def loss(self, style_logits: Tensor) -> Tensor:
        """The weighted cross-entropy to the uniform distribution. Near it, bf16 would round the gradient away."""
        exact = torch.promote_types(style_logits.dtype, torch.float32)
        return -self.settings.weight * style_logits.log_softmax(1, dtype=exact).mean()

    def branch(
        self, network: SagNet, features: Tensor, labels: Tensor, draw: int, scale: Tensor | float = 1.0
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The style loss, the adversarial loss's value, and a term of value 0 that carries its gradient.

        The graph is cut at the style head's input, so the style loss stops there; the adversary's steps over.
        `scale` is fp16's loss scale. Rows beyond `labels` are unlabelled images, which feed the adversary alone.
        """
        assert network.style_head
        styled = network.style_input(features, draw)
        cut = styled.detach().requires_grad_()
        logits = network.style_head(cut)
        adversarial = self.loss(logits)
        with torch.autocast(features.device.type, enabled=False):
            at_cut = torch.autograd.grad(adversarial * scale, cut, retain_graph=True)
            gradients = torch.autograd.grad(styled, self.trained, at_cut, retain_graph=True)
        carried = _Carry.apply(self.carrier, torch.cat([gradient.flatten() for gradient in gradients]) / scale)
        return cross_entropy(logits[: len(labels)], labels), adversarial.detach(), carried

    @torch.no_grad()
    def deliver(self, scale: Tensor | float = 1.0) -> None:
        """Clip what has been carried, and add it to the trained parameters' gradients, which still bear `scale`."""
        assert self.carrier.grad is not None
        gradient, self.carrier.grad = self.carrier.grad / scale, None
        self.steps += 1
        if self.settings.clip is not None:
            factor = self.settings.clip / (gradient.norm() + 1e-6)
            self.clipped_steps += factor < 1
            gradient = gradient * factor.clamp(max=1)
        parts = (gradient * scale).split([parameter.numel() for parameter in self.trained])
        for parameter, part in zip(self.trained, parts, strict=True):
            assert parameter.grad is not None
            parameter.grad.add_(part.view(parameter.shape))

    @property
    def clipped_share(self) -> float:
        return int(self.clipped_steps) / max(int(self.steps), 1)


class _Carry(torch.autograd.Function):
    """`(carrier * gradient).sum()`, but 0 even where fp16 has overflowed: the scaler skips that step."""

    @staticmethod
    def forward(context: Any, carrier: Tensor, gradient: Tensor) -> Tensor:
        context.save_for_backward(gradient)
        return carrier.new_zeros(())

    @staticmethod
    def backward(context: Any, *weight: Tensor) -> tuple[Tensor, None]:
        return weight[0] * context.saved_tensors[0], None
