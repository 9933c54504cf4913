"""AdaIN and EFDM by optimising the pixels until the encoder sees the matched features in them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sagnet_rp.files.progress import track
from sagnet_rp.matching import Matcher, adain, efdm, moments
from sagnet_rp.rp import RandomProjection
from sagnet_rp.stylization.method import Blend, Encoded, Method, match, with_strength
from sagnet_rp.stylization.objectives import Levels, total_variation
from sagnet_rp.stylization.vgg import Decoder, Encoder

AXES = ((1.0, 0.35, 0.2), (1.0, -0.35, 0.2), (1.0, 0.0, -0.4))
"""What a unit of brightness, of red against green and of yellow against blue adds to R, G and B."""
GRAIN, TINT = 2.0, 4.0
"""How much faster than a band the finest detail and the colour matrix move."""
COARSEST = 80
"""The content is halved for as long as its shorter side keeps this many pixels."""
RATE, BETAS = 0.014, (0.8, 0.95)
MAP_WEIGHT, MOMENT_WEIGHTS, SMOOTHNESS = 0.5, (15.0, 5.0, 5.0, 5.0), 2.0
NOISE = 0.01
"""Added to the start: every pixel of a flat region has the same gradient, so it could never gain a texture."""


class Canvas(nn.Module):
    """`start`, plus a linear map of its colours, plus a pyramid of changes, all zero at first.

    Adam moves each number by about its rate. Raw pixels therefore take many steps to change a whole region, and R, G
    and B drift apart into coloured fringes. Here a coarse band moves a region at once, and the finest has no colour.
    """

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.start = start.clone()
        self.centred = start - start.mean((2, 3), keepdim=True)
        self.axes = start.new_tensor(AXES)
        height, width = start.shape[2:]
        halvings = range(1, math.ceil(math.log2(min(height, width))))
        sizes = [(math.ceil(height / 2**k), math.ceil(width / 2**k)) for k in reversed(halvings)]
        self.bands = nn.ParameterList(start.new_zeros(1, 3, *size) for size in sizes)
        self.grain = nn.Parameter(start.new_zeros(1, 1, height, width))
        self.tint = nn.Parameter(start.new_zeros(3, 3))

    def forward(self) -> Tensor:
        change, *finer = self.bands
        for band in finer:
            change = band + F.interpolate(change, band.shape[2:], mode="bilinear")
        change = F.interpolate(change, self.start.shape[2:], mode="bilinear") + TINT * _mixed(self.tint, self.centred)
        return self.start + GRAIN * self.grain + _mixed(self.axes, change)

    @torch.no_grad()
    def clamp_(self) -> None:
        """Bring the image back within [0, 1]."""
        image = self()
        self.start += image.clamp(0, 1) - image


def _mixed(matrix: Tensor, image: Tensor) -> Tensor:
    return torch.einsum("oc,bchw->bohw", matrix, image)


class OptimisingMethod(Method):
    """Starts from the decoder's image if there is a decoder, and else from the content, coarse to fine.

    The full size gets `steps` steps, and each halving twice as many as the size above it.
    """

    multiple = 1
    smallest = 9

    def __init__(self, encoder: Encoder, decoder: Decoder | None, matcher: Matcher, steps: int, seed: int) -> None:
        self.encoder, self.decoder, self.steps, self.seed = encoder, decoder, steps, seed
        # Only the moments of the shallow levels are used. EFDM's are AdaIN's, which a sample gives exactly.
        self.matchers = [adain if matcher is efdm else matcher] * 3 + [matcher]

    def encode_content(self, image: Tensor) -> tuple[Tensor, tuple[Tensor, Levels]]:
        levels = self._sampled_levels(image)
        return levels[-1], (image, levels)

    def transfer(self, content: Encoded, styles: Blend, rp: RandomProjection | None, strength: float) -> Tensor:
        image, _ = content.rest
        if self.decoder is None and strength == 0:
            return image
        noise = torch.Generator().manual_seed(self.seed)
        coarsest = 0 if self.decoder else max(int(math.log2(min(image.shape[2:]) / COARSEST)), 0)
        change = torch.zeros_like(image)
        for halvings in range(coarsest, -1, -1):
            plain, levels = self._at_scale(content, halvings)
            blend = [(self._at_scale(style, halvings)[1], weight) for style, weight in styles]
            targets = self._targets(levels, blend, _with_fewer_groups(rp, 4**halvings), strength)
            height, width = plain.shape[2:]
            if self.decoder:
                start = self.decoder(targets[-1])[..., :height, :width]
            else:  # only the change is enlarged, so the content's own detail stays sharp
                start = plain + _resized(change, height, width)
            start = start + NOISE * strength * torch.randn(height, width, generator=noise).to(start.device)
            painted = self._descend(start.clamp(0, 1), Goal(targets, levels, strength), self.steps * 2**halvings)
            change = painted - plain
        return painted

    def _sampled_levels(self, image: Tensor) -> Levels:
        """relu4_1, after samples of relu1_1 to relu3_1 that have its size. RP then needs no larger a matrix."""
        levels = zip(self.encoder.levels(image, depth=4), (8, 4, 2, 1), strict=True)
        return [_sample(level, stride) if stride > 1 else level for level, stride in levels]

    def _at_scale(self, encoded: Encoded, halvings: int) -> tuple[Tensor, Levels]:
        if not halvings:
            return encoded.rest
        image, _ = encoded.rest
        height, width = (max(math.ceil(side / 2**halvings), self.smallest) for side in image.shape[2:])
        image = _resized(image, height, width).clamp(0, 1)
        return image, self._sampled_levels(image)

    def _targets(
        self, content: Levels, styles: list[tuple[Levels, float]], rp: RandomProjection | None, strength: float
    ) -> Levels:
        return [
            with_strength(((match(ours, style[i], matcher, rp), weight) for style, weight in styles), ours, strength)
            for i, (ours, matcher) in enumerate(zip(content, self.matchers, strict=True))
        ]

    @torch.enable_grad()
    def _descend(self, start: Tensor, goal: "Goal", steps: int) -> Tensor:
        canvas = Canvas(start)
        adam = torch.optim.Adam(canvas.parameters(), RATE, BETAS, eps=1e-12)
        for step in track(range(steps), f"Optimising at {start.shape[3]} x {start.shape[2]} px"):
            image = canvas()
            adam.zero_grad()
            goal.loss(image, self.encoder(image)).backward()
            adam.param_groups[0]["lr"] = RATE * min(1, 2 * (1 - step / steps))
            adam.step()
            canvas.clamp_()
        return canvas().detach()


class Goal:
    """The matched relu4_1, position by position, and the matched means and deviations of all four levels.

    Each level's errors are relative to the size of its moments, so that the weights suit an encoder of any scale.
    """

    def __init__(self, targets: Levels, content: Levels, strength: float) -> None:
        self.deepest, self.smoothness = targets[-1].float(), SMOOTHNESS * strength
        self.moments = [torch.cat(moments(level)) for level in targets]
        pairs = zip(self.moments, content, strict=True)
        self.scales = [torch.cat([wanted, *moments(level)]).square().mean() for wanted, level in pairs]

    def loss(self, image: Tensor, levels: Levels) -> Tensor:
        total = MAP_WEIGHT * F.mse_loss(levels[-1].float(), self.deepest) / self.scales[-1]
        for level, wanted, scale, weight in zip(levels, self.moments, self.scales, MOMENT_WEIGHTS, strict=True):
            total = total + weight * F.mse_loss(torch.cat(moments(level)), wanted) / scale
        return total + self.smoothness * total_variation(image)


def _sample(level: Tensor, stride: int) -> Tensor:
    """Every `stride`th position, moved to the whole level's moments. It holds the extremes, and so has a spread."""
    sample = level[..., ::stride, ::stride].clone()
    sample[..., 0, 0], sample[..., -1, -1] = level.amin((2, 3)), level.amax((2, 3))
    return adain(sample, level)


def _with_fewer_groups(rp: RandomProjection | None, factor: int) -> RandomProjection | None:
    """The same RP for a map `factor` times smaller, whose groups keep their length."""
    if rp is None:
        return None
    groups = max(rp.settings.groups // factor, 1)
    smaller = RandomProjection(rp.settings.model_copy(update={"groups": groups}), rp.seed).eval()
    smaller.cache = rp.cache
    return smaller


def _resized(image: Tensor, height: int, width: int) -> Tensor:
    return F.interpolate(image, (height, width), mode="bicubic", antialias=True)
