"""ArtFID (Wright and Ommer 2022) = (1 + LPIPS(stylized, content)) (1 + FID(stylized, style))."""

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics.functional.image.lpips import _LPIPS
from torchvision.models import Inception3

from sagnet_rp.errors import UserError

SMALLEST_SUBSET = 5000
SUBSETS = 15


def artfid(lpips: float, fid: float) -> float:
    return (1 + lpips) * (1 + fid)


def fid(ours: Tensor, theirs: Tensor) -> float:
    """|m1 - m2|^2 + tr C1 + tr C2 - 2 tr (C1 C2)^(1/2) for two sets of features (n, D), in float64.

    With C = R^T R, the last trace is the sum of the singular values of R1 R2^T. That needs no matrix root, and so
    stays real and exact when the covariances are singular, as they are for a few styles repeated many times.
    """
    if min(len(ours), len(theirs)) < 2:
        raise UserError(f"FID needs at least 2 pictures, and has {min(len(ours), len(theirs))}")
    (mean_1, root_1), (mean_2, root_2) = _mean_and_root(ours), _mean_and_root(theirs)
    traces = root_1.square().sum() + root_2.square().sum() - 2 * torch.linalg.svdvals(root_1 @ root_2.T).sum()
    return max(0.0, float((mean_1 - mean_2).square().sum() + traces))


def _mean_and_root(features: Tensor) -> tuple[Tensor, Tensor]:
    features = features.double()
    mean = features.mean(0)
    return mean, torch.linalg.qr((features - mean) / (len(features) - 1) ** 0.5, mode="r").R


def fid_infinity(ours: Tensor, theirs: Tensor, smallest: int = SMALLEST_SUBSET) -> float:
    """FID extrapolated to endless data (Chong and Forsyth 2020): the intercept of FID against 1 / n.

    The two sets are paired, and share each seeded subset. Up to `smallest` pictures, this is plain FID.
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
        """The distances (B,) between pictures in [0, 1]."""
        return self.lpips(first, second, normalize=True).flatten()
