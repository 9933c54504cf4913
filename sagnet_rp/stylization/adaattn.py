"""AdaAttN (Liu et al. 2021): its equations, its network under the names of its public checkpoints, and its objective.

All of it is float32 or better: the logits are not scaled, and the variance is a difference of large numbers.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sagnet_rp.errors import UserError
from sagnet_rp.matching import moments
from sagnet_rp.rp import RandomProjection, match_groups
from sagnet_rp.stylization.method import Blend, Encoded, Method, weighted_sum
from sagnet_rp.stylization.objectives import Levels, Objective, moment_loss
from sagnet_rp.stylization.vgg import (
    CHANNELS,
    Conv,
    Decoder,
    Encoder,
    Numbered,
    Tiling,
    UpConv,
    convolutions,
    packed,
    start_from_grey,
)

MAX_WEIGHTS = 2**23
"""Attention weights that exist at one time."""
SUBSET_SEED = 6666
"""The released model's, so that seed 0 attends to the same positions as it does."""
SMALLEST_GROUP = 4
"""The entries of an RP group at relu5_1 of a 512 px image, under the released 256 groups."""
MAX_SAMPLE = {2: 4096, 3: 4096, 4: 65536, 5: 65536}
"""Style positions that are attended to, by level."""

ENCODING = Tiling(inputs=(1,), outputs=(4, 4, 4, 8, 16), halo=80)
DECODING = Tiling(inputs=(4, 8, 16), outputs=(1,), halo=48)

Memory = tuple[Tensor, Tensor]
"""A style's keys and values at one level."""


def normalise(features: Tensor) -> Tensor:
    mean, std = moments(features)
    return (features - mean) / std


def pyramid(levels: Sequence[Tensor]) -> Tensor:
    """P: all the levels at the last one's size, each normalised, shallowest first."""
    size = levels[-1].shape[2:]
    return torch.cat([normalise(F.interpolate(level, size, mode="nearest")) for level in levels], dim=1)


def sample_positions(keys: Tensor, values: Tensor, limit: int, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Two maps (B, C, H, W) as rows (B, n, C), at the same `limit` random positions if they have more."""
    keys, values = keys.flatten(2).mT, values.flatten(2).mT
    if keys.shape[1] <= limit:
        return keys, values
    generator = torch.Generator().manual_seed((SUBSET_SEED + seed) % 2**64)
    chosen = torch.randperm(keys.shape[1], generator=generator)[:limit].to(keys.device)
    return keys[:, chosen], values[:, chosen]


def attended_moments(queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """M = A V and S = sqrt(A V^2 - M^2), with A = softmax(Q K^T), for a few queries at a time.

    Queries are a map (B, D, H, W), keys are (B, n, D) and values (B, n, C). M and S are (B, C, H, W).
    """
    values = values.to(queries.dtype)
    centre = values.mean(1, keepdim=True)  # the variance is the same about any centre, and cancels least about this
    powers = torch.cat([values - centre, (values - centre).square()], dim=-1)
    means, stds = [], []
    for block in queries.flatten(2).mT.split(max(1, MAX_WEIGHTS // keys.shape[:2].numel()), dim=1):
        first, second = ((block @ keys.mT).softmax(-1) @ powers).chunk(2, dim=-1)
        means.append(first + centre)
        stds.append((second - first.square()).relu().sqrt())
    mean, std = (torch.cat(parts, dim=1).mT.unflatten(2, queries.shape[2:]) for parts in (means, stds))
    return mean, std


def restyle(content: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """S x norm(F) + M."""
    return torch.addcmul(mean, std, normalise(content))


def restyle_projected(content: Tensor, mean: Tensor, std: Tensor, rp: RandomProjection) -> Tensor:
    """`restyle` on each group of the three maps' projections by one matrix, and then the reconstruction.

    A small map gets fewer groups: normalising one or two entries leaves nothing of the content.
    """
    settings = rp.settings
    if not settings.non_negative:
        raise UserError(f"AdaAttN needs RP's non-negative matrix, binary, and not {settings.matrix}")
    groups = max(1, min(settings.groups, settings.measurements(content.shape[2:].numel()) // SMALLEST_GROUP))
    ungrouped = RandomProjection(settings.model_copy(update={"groups": 1}), rp.seed).train(rp.training)
    ungrouped.cache = rp.cache
    projected = ungrouped.project(content.to(mean.dtype))
    maps = (projected.operator.apply(part.flatten(2)) for part in (mean, std))
    return ungrouped.reconstruct(match_groups(restyle, groups, projected.values, *maps), projected)


class Block(nn.Module):
    """The attention at relu`level`_1: Q = f(P_c), K = g(P_s), V = h(F_s)."""

    def __init__(self, level: int) -> None:
        super().__init__()
        self.level = level
        keys, values = sum(CHANNELS[:level]), CHANNELS[level - 1]
        self.f, self.g, self.h = Conv(keys, keys, kernel=1), Conv(keys, keys, kernel=1), Conv(values, values, kernel=1)

    def remember(self, style: Levels, seed: int = 0) -> Memory:
        keys = self.g(pyramid(style[: self.level]))
        return sample_positions(keys, self.h(style[self.level - 1].to(keys.dtype)), MAX_SAMPLE[self.level], seed)

    def forward(self, content: Levels, style: Memory, rp: RandomProjection | None = None) -> Tensor:
        mean, std = attended_moments(self.f(pyramid(content[: self.level])), *style)
        features = content[self.level - 1]
        return restyle(features, mean, std) if rp is None else restyle_projected(features, mean, std, rp)


class AdaAttN(nn.Module):
    """Its three children are the three public files. The decoder computes in `dtype`."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.dtype = dtype
        self.adaattn_3 = Block(3)
        self.transformer = nn.ModuleDict(
            {"attn_adain_4_1": Block(4), "attn_adain_5_1": Block(5), "merge_conv": Conv(512, 512)}
        )
        upper = {1: Conv(512, 256), 4: Conv(256, 256), 7: Conv(256, 256), 10: Conv(256, 128)}
        upper |= {14: UpConv(128, 128), 17: Conv(128, 64), 21: UpConv(64, 64), 24: Conv(64, 3)}
        self.decoder = nn.ModuleDict(
            {"decoder_layer_1": Numbered({1: Conv(512, 256)}), "decoder_layer_2": Numbered(upper)}
        )
        start_from_grey(self.decoder)

    @property
    def blocks(self) -> list[Block]:
        return [module for module in self.modules() if isinstance(module, Block)]

    def decode(self, third: Tensor, fourth: Tensor, fifth: Tensor) -> Tensor:
        """The image, from the outputs of the three blocks."""
        merged = self.transformer["merge_conv"](packed(fourth + F.interpolate(fifth, scale_factor=2), self.dtype))
        deep = F.interpolate(self.decoder["decoder_layer_1"](merged).relu_(), scale_factor=2)
        return self.decoder["decoder_layer_2"](torch.cat([deep, packed(third, self.dtype)], dim=1)).float()

    @torch.no_grad()
    def start_from(self, decoder: Decoder) -> None:
        """Begin as an AdaIN decoder behind plain similarity attention at relu4_1; the other two levels grow in."""
        for ours, theirs in zip(convolutions(self.decoder), convolutions(decoder), strict=True):
            ours.load_state_dict(theirs.state_dict() | {"weight": _widened(theirs.weight, ours)})
        _make_identity(self.transformer.get_submodule("merge_conv"), gain=1)
        for block in self.blocks:
            _make_identity(block.f, gain=block.f.in_channels**-0.25)
            _make_identity(block.g, gain=block.g.in_channels**-0.25)
            _make_identity(block.h, gain=0.05 if block.level == 5 else 1)


def _widened(weight: Tensor, layer: Conv) -> Tensor:
    return F.pad(weight, (0, 0, 0, 0, 0, layer.in_channels - weight.shape[1]))


def _make_identity(layer: nn.Module, gain: float) -> None:
    weight, bias = layer.parameters()
    nn.init.dirac_(weight).mul_(gain)
    bias.zero_()


class AdaAttNMethod(Method):
    """Below full strength, the content attending to itself makes up the rest."""

    multiple = 16
    smallest = 32

    def __init__(self, encoder: Encoder, network: AdaAttN, seed: int = 0) -> None:
        self.encoder, self.network, self.seed = encoder, network, seed

    def encode_content(self, image: Tensor) -> tuple[Tensor, Levels]:
        levels = ENCODING.run(self._thinned_levels, image)
        return levels[2], levels

    def encode_style(self, image: Tensor) -> tuple[Tensor, dict[Block, Memory]]:
        features, levels = self.encode_content(image)
        return features, {block: block.remember(levels, self.seed) for block in self.network.blocks}

    def transfer(self, content: Encoded, styles: Blend, rp: RandomProjection | None, strength: float) -> Tensor:
        outputs = [self._attend(block, content.rest, styles, rp, strength) for block in self.network.blocks]
        (image,) = DECODING.run(lambda *tiles: [self.network.decode(*tiles)], *outputs)
        return image

    def _attend(self, block: Block, own: Levels, styles: Blend, rp: RandomProjection | None, strength: float) -> Tensor:
        sources = [(style.rest[block], rp, strength * weight) for style, weight in styles]
        if strength < 1:
            sources.append((block.remember(own, self.seed), None, 1 - strength))
        return weighted_sum((block(own, memory, rp), weight) for memory, rp, weight in sources if weight)

    def _thinned_levels(self, image: Tensor) -> Levels:
        """Of the two shallow levels, only what a nearest-neighbour resize to relu3_1 would take."""
        steps = zip(self.encoder.levels(image, depth=5), (4, 2, 1, 1, 1), strict=True)
        return [packed(level[..., ::step, ::step], level.dtype) for level, step in steps]


class AdaAttNObjective(Objective):
    """The global and local losses, on relu2_1 to relu5_1. The local one takes the place of the content loss."""

    depth = 5
    network: AdaAttN

    def forward(self, content: Levels, style: Levels) -> Tensor:
        return self.network.decode(*(block(content, block.remember(style)) for block in self.network.blocks))

    def style_loss(self, output: Levels, style: Levels) -> Tensor:
        return moment_loss(output[1:], style[1:])

    def content_loss(self, output: Levels, content: Levels, style: Levels) -> Tensor:
        """The output's features against the attention's result with f, g and h left out."""
        terms = []
        for level, limit in MAX_SAMPLE.items():
            memory = sample_positions(pyramid(style[:level]), style[level - 1], limit)
            target = restyle(content[level - 1], *attended_moments(pyramid(content[:level]), *memory))
            terms.append(F.mse_loss(output[level - 1].to(target.dtype), target))
        return torch.stack(terms).sum()
