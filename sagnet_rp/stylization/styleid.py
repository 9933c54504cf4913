"""StyleID (Chung et al. 2024): style transfer by a frozen Stable Diffusion, with RP around its initial AdaIN."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from torch import Tensor, nn
from torch.nn import functional as F

from sagnet_rp import hardware
from sagnet_rp.errors import UserError
from sagnet_rp.matching import adain
from sagnet_rp.rp import RandomProjection
from sagnet_rp.settings.style import StyleIDSettings
from sagnet_rp.stylization.method import Blend, Encoded, Method, match, with_strength

Predictor = Callable[[Tensor, int], Tensor]
"""The network's output for a latent at a timestep."""
Record = dict[tuple[int, int, str], Tensor]
"""Projections by (timestep, layer, "q" or "k" or "v"). They wait in the host's memory."""


@dataclass(frozen=True)
class Step:
    """One sampling step is linear: x <- keep x + add output(x, timestep)."""

    timestep: int
    keep: float
    add: float

    @classmethod
    def between(cls, timestep: int, noisy: float, clean: float, prediction: str) -> Self:
        """From abar = `noisy` to abar = `clean`: x <- sqrt(clean) x0 + sqrt(1 - clean) e."""
        signal, noise = math.sqrt(noisy), math.sqrt(1 - noisy)
        # x0 and e, each as its coefficients of x and of the network's output
        if prediction == "epsilon":
            x0, e = (1 / signal, -noise / signal), (0.0, 1.0)
        elif prediction == "v_prediction":
            x0, e = (signal, -noise), (noise, signal)
        elif prediction == "sample":
            x0, e = (0.0, 1.0), (1 / noise, -signal / noise)
        else:
            raise UserError(f"the scheduler's prediction type is {prediction!r}, not epsilon, v_prediction or sample")
        keep, add = (math.sqrt(clean) * a + math.sqrt(1 - clean) * b for a, b in zip(x0, e, strict=True))
        return cls(timestep, keep, add)


class DDIM:
    """The timesteps, noise levels and prediction type of a diffusers `DDIMScheduler`. Sampling ends at abar_0."""

    def __init__(self, scheduler: Any, steps: int) -> None:
        config, levels = scheduler.config, scheduler.alphas_cumprod.tolist()
        if steps >= len(levels):
            raise UserError(f"styleid.steps is {steps}, but the model allows at most {len(levels) - 1}")
        scheduler.set_timesteps(steps)
        timesteps = scheduler.timesteps.tolist()
        self.steps = [
            Step.between(timestep, levels[timestep], levels[following], config.prediction_type)
            for timestep, following in zip(timesteps, [*timesteps[1:], 0], strict=True)
        ]

    def sample(self, latent: Tensor, predict: Predictor) -> Tensor:
        for step in self.steps:
            latent = step.keep * latent + step.add * predict(latent, step.timestep)
        return latent

    def invert(self, latent: Tensor, predict: Predictor) -> Tensor:
        """Undo each sampling step, taking the network's output at the cleaner latent for that at the noisier."""
        for step in reversed(self.steps):
            latent = (latent - step.add * predict(latent, step.timestep)) / step.keep
        return latent


def attend(q: Tensor, k: Tensor, v: Tensor, heads: int, temperature: float = 1) -> Tensor:
    """softmax(T q k^T / sqrt(d)) v for each head, on (B, positions, heads x d)."""
    q, k, v = (x.to(q).unflatten(-1, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, scale=temperature / q.shape[-1] ** 0.5).transpose(1, 2).flatten(2)


@dataclass
class Recording:
    """Ordinary attention, which keeps the projections named in `keep`."""

    keep: str
    record: Record = field(default_factory=dict)

    def __call__(self, timestep: int, layer: int, heads: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        projections = {"q": q, "k": k, "v": v}
        self.record |= {(timestep, layer, name): projections[name].cpu() for name in self.keep}
        return attend(q, k, v, heads)


@dataclass(frozen=True)
class Injection:
    """Queries gamma Q_content + (1 - gamma) Q attend to each style's keys and values, at a temperature."""

    content: Record
    styles: Sequence[tuple[Record, float]]
    gamma: float
    temperature: float
    strength: float = 1

    def __call__(self, timestep: int, layer: int, heads: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        blended = q.lerp(self.content[timestep, layer, "q"].to(q), self.gamma)
        styled = (
            (attend(blended, style[timestep, layer, "k"], style[timestep, layer, "v"], heads, self.temperature), weight)
            for style, weight in self.styles
        )
        plain = q if self.strength == 1 else attend(q, k, v, heads)  # at full strength it has no weight
        return with_strength(styled, plain, self.strength).to(q.dtype)


@dataclass(frozen=True)
class Processor:
    """Runs a self-attention layer with `attention` between its own input and output projections."""

    layer: int
    attention: Callable[..., Tensor]

    def __call__(self, attn: Any, hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
        q, k, v = attn.to_q(hidden_states), attn.to_k(hidden_states), attn.to_v(hidden_states)
        return attn.to_out[0](self.attention(self.layer, attn.heads, q, k, v))


@dataclass(frozen=True)
class Diffusion:
    """The parts of Stable Diffusion that StyleID needs. The text encoder is not one, once the prompt is embedded."""

    unet: Any
    vae: Any
    scheduler: Any
    empty_prompt: Tensor


class StyleID(Method):
    """A content keeps only its queries, and a style only its keys and values."""

    multiple = 8
    smallest = 64

    def __init__(self, model: Diffusion, settings: StyleIDSettings, precision: str) -> None:
        self.model, self.settings, self.precision = model, settings, precision
        self.ddim = DDIM(model.scheduler, settings.steps)
        self.layers = {number: _self_attention(model.unet, number) for number in settings.layers}

    def encode_content(self, image: Tensor) -> tuple[Tensor, Record]:
        return self._invert(image, Recording(keep="q"))

    def encode_style(self, image: Tensor) -> tuple[Tensor, Record]:
        return self._invert(image, Recording(keep="kv"))

    def transfer(self, content: Encoded, styles: Blend, rp: RandomProjection | None, strength: float) -> Tensor:
        styled = ((match(content.features, style.features, adain, rp), weight) for style, weight in styles)
        start = with_strength(styled, content.features, strength)
        records = [(style.rest, weight) for style, weight in styles]
        injection = Injection(content.rest, records, self.settings.gamma, self.settings.temperature, strength)
        latent = self.ddim.sample(start, partial(self.predict, attention=injection))
        vae = self.model.vae
        return (vae.decode(latent / vae.config.scaling_factor).sample + 1) / 2

    def predict(self, latent: Tensor, timestep: int, attention: Callable[..., Tensor]) -> Tensor:
        """The UNet's output for the empty prompt, with `attention` in the chosen layers."""
        originals = {layer: layer.processor for layer in self.layers.values()}
        for number, layer in self.layers.items():
            layer.set_processor(Processor(number, partial(attention, timestep)))
        try:
            with hardware.autocast(latent.device, self.precision):
                return self.model.unet(latent, timestep, self.model.empty_prompt).sample.to(latent.dtype)
        finally:
            for layer, original in originals.items():
                layer.set_processor(original)  # which also lets go of the records

    def _invert(self, image: Tensor, recording: Recording) -> tuple[Tensor, Record]:
        vae = self.model.vae
        latent = vae.encode(2 * image - 1).latent_dist.mode() * vae.config.scaling_factor
        return self.ddim.invert(latent, partial(self.predict, attention=recording)), recording.record


def _self_attention(unet: nn.Module, number: int) -> Any:
    name = f"up_blocks.{number // 3}.attentions.{number % 3}.transformer_blocks.0.attn1"
    try:
        return unet.get_submodule(name)
    except AttributeError:
        raise UserError(f"styleid.layers has {number}, but this UNet has no {name}") from None
