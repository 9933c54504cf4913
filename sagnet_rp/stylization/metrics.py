"""`style-metrics`: content and style distances in the VGG encoder's features, and ArtFID.

ArtFID (Wright and Ommer 2022) = (1 + LPIPS(stylized, content)) (1 + FID(stylized, style)).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss
from torchmetrics.functional.image.lpips import _LPIPS
from torchvision.models import Inception3

from sagnet_rp import hardware
from sagnet_rp.errors import UserError
from sagnet_rp.files.cache import file_sha256
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.files.images import read_image
from sagnet_rp.files.progress import track
from sagnet_rp.matching import as_rows, moments
from sagnet_rp.settings.style import StyleMetricSettings
from sagnet_rp.stylization.images import as_tensor, load_image
from sagnet_rp.stylization.manifest import Triple
from sagnet_rp.stylization.weights import PUBLIC, WeightFile, encoder_file, load_encoder

SMALLEST_SUBSET = 5000
SUBSETS = 15
SMALLEST_SIDE = {"encoder": 9, "alexnet": 31, "inception": 75}


@dataclass(frozen=True)
class Summary:
    """What the distances need of one image's relu1_1 to relu4_1."""

    deepest: Tensor
    moments: list[Tensor]
    """mu and sigma of each level in turn."""
    grams: list[Tensor]
    """F F^T / N of each level."""

    @classmethod
    def of(cls, levels: Sequence[Tensor]) -> Self:
        rows = [as_rows(level) for level in levels]
        statistics = [statistic for level in rows for statistic in moments(level)]
        return cls(rows[-1], statistics, [level @ level.mT / level.shape[-1] for level in rows])

    @property
    def normalised(self) -> Tensor:
        mean, std = self.moments[-2:]
        return (self.deepest - mean) / std


def distances(stylized: Summary, content: Summary, style: Summary) -> dict[str, float]:
    """Mean squared differences; lower is closer. The style may have any size.

    content: relu4_1 against the content's (Gatys et al. 2016).
    structure: the same with each channel normalised, which a change of contrast alone does not move.
    style: the channels' means and deviations against the style's, summed over levels (Huang and Belongie 2017).
    gram: the Gram matrices against the style's, summed over levels (Gatys et al. 2016).
    """
    return {
        "content": mse_loss(stylized.deepest, content.deepest).item(),
        "structure": mse_loss(stylized.normalised, content.normalised).item(),
        "style": _summed(stylized.moments, style.moments),
        "gram": _summed(stylized.grams, style.grams),
    }


def _summed(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> float:
    return sum(mse_loss(a, b).item() for a, b in zip(ours, theirs, strict=True))


def artfid(lpips: float, fid: float) -> float:
    return (1 + lpips) * (1 + fid)


def fid(ours: Tensor, theirs: Tensor) -> float:
    """|m1 - m2|^2 + tr C1 + tr C2 - 2 tr (C1 C2)^(1/2) for two sets of features (n, D), in float64.

    With C = R^T R, the last trace is the sum of the singular values of R1 R2^T. That needs no matrix root, and so
    stays real and exact when the covariances are singular, as they are for a few styles repeated many times.
    """
    if min(len(ours), len(theirs)) < 2:
        raise UserError(f"FID needs at least 2 images, and has {min(len(ours), len(theirs))}")
    (mean_1, root_1), (mean_2, root_2) = _mean_and_root(ours), _mean_and_root(theirs)
    traces = root_1.square().sum() + root_2.square().sum() - 2 * torch.linalg.svdvals(root_1 @ root_2.T).sum()
    return max(0.0, float((mean_1 - mean_2).square().sum() + traces))


def _mean_and_root(features: Tensor) -> tuple[Tensor, Tensor]:
    features = features.double()
    mean = features.mean(0)
    return mean, torch.linalg.qr((features - mean) / (len(features) - 1) ** 0.5, mode="r").R


def fid_infinity(ours: Tensor, theirs: Tensor, smallest: int = SMALLEST_SUBSET) -> float:
    """FID extrapolated to endless data (Chong and Forsyth 2020): the intercept of FID against 1 / n.

    The two sets are paired, and share each seeded subset. Up to `smallest` images, this is plain FID.
    """
    if len(ours) <= smallest:
        return fid(ours, theirs)
    generator = torch.Generator().manual_seed(0)
    sizes = np.linspace(smallest, len(ours), SUBSETS).astype(int)
    subsets = (torch.randperm(len(ours), generator=generator)[:size] for size in sizes)
    return float(np.polyfit(1 / sizes, [fid(ours[subset], theirs[subset]) for subset in subsets], deg=1)[1])


def inception_trunk() -> nn.Module:
    """Inception-v3 without heads or weights: RGB in [0, 1] at its own size, to the 2048 means of Mixed_7c."""
    network = Inception3(aux_logits=False, init_weights=False)
    network.fc = nn.Identity()
    return network.eval()


class Lpips(nn.Module):
    """torchmetrics' LPIPS 0.1 with its own linear layers, and an AlexNet `trunk` that waits for weights.

    The public metric class cannot take the trunk from a file, hence the network behind it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.lpips = _LPIPS(net="alex", pnet_rand=True)

    @property
    def trunk(self) -> nn.Module:
        """Its layers under the keys of torchvision's AlexNet."""
        layers = {name: layer for part in self.lpips.net.children() for name, layer in part.named_children()}
        return nn.ModuleDict({"features": nn.ModuleDict(layers)})

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """The distances (B,) between images in [0, 1]."""
        return self.lpips(first, second, normalize=True).flatten()


class Scorer:
    """Holds the networks, in float32, and what they made of the latest style."""

    def __init__(self, settings: StyleMetricSettings) -> None:
        self.settings, self.device = settings, hardware.pick_device(settings.device)
        wanted = [name for name in ("alexnet", "inception") if settings.artfid or getattr(settings, name)]
        self.files = {"encoder": encoder_file(settings.encoder)}
        self.files |= {name: PUBLIC[name].or_given(getattr(settings, name)) for name in wanted}
        self.encoder = load_encoder(self.files["encoder"], any_scale=True).to(self.device)
        self.lpips = _load_lpips(self.files["alexnet"]).to(self.device) if "alexnet" in wanted else None
        self.inception = _load_inception(self.files["inception"]).to(self.device) if "inception" in wanted else None
        self._style = lru_cache(maxsize=1)(self._describe_style)

    @torch.no_grad()
    @hardware.exact_float32()
    def score(self, triples: Sequence[Triple]) -> dict[str, Any]:
        """The means over `triples`, and each image's own scores under `pictures`."""
        rows, features = [], []
        for triple in track(sorted(triples, key=lambda triple: (triple.style, triple.stylized)), "Scoring"):
            stylized = self._read(triple.stylized)
            rows.append((triple, self._distances(triple, stylized)))
            if self.inception:
                features.append((self.inception(stylized).cpu(), self._style(triple.style)[1]))
        scores = {name: fmean(row[name] for _, row in rows) for name in rows[0][1]}
        if features:
            ours, theirs = map(torch.cat, zip(*features, strict=True))
            scores["fid"] = fid_infinity(ours, theirs)
        if features and self.lpips:
            scores["artfid"] = artfid(scores["lpips"], scores["fid"])
        return {
            "format": FORMAT,
            "count": len(rows),
            "scores": scores,
            "networks": {name: {"file": str(path), "sha256": file_sha256(path)} for name, path in self.files.items()},
            "pictures": [{f"{role}_file": str(path) for role, path in vars(t).items()} | row for t, row in rows],
        }

    def _distances(self, triple: Triple, stylized: Tensor) -> dict[str, float]:
        content = as_tensor(read_image(triple.content), (stylized.shape[3], stylized.shape[2])).to(self.device)
        row = distances(self._summary(stylized), self._summary(content), self._style(triple.style)[0])
        return row | ({"lpips": self.lpips(stylized, content).item()} if self.lpips else {})

    def _describe_style(self, path: Path) -> tuple[Summary, Tensor | None]:
        image = self._read(path)
        return self._summary(image), self.inception(image).cpu() if self.inception else None

    def _summary(self, image: Tensor) -> Summary:
        return Summary.of(self.encoder(image))

    def _read(self, path: Path) -> Tensor:
        image = load_image(path, self.settings.size, 1e6 * self.settings.max_megapixels)
        smallest = max(SMALLEST_SIDE[name] for name in self.files)
        if min(image.shape[2:]) < smallest:
            raise UserError(f"{path}: these scores need sides of at least {smallest} px. Enlarge it with --size")
        return image.to(self.device)


def _load_lpips(path: Path) -> nn.Module:
    lpips = Lpips()
    WeightFile.read(path).load_trunk_into(lpips.trunk, "torchvision's AlexNet")
    return lpips


def _load_inception(path: Path) -> nn.Module:
    inception = inception_trunk()
    WeightFile.read(path).load_trunk_into(inception, "an Inception network")
    return inception
