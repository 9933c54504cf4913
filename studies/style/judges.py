"""Distances that owe nothing to the VGG encoder, so that no stylization has optimised them. Lower is closer."""

import timm
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.functional import normalize, rgb_to_grayscale

DIRECTIONS, QUANTILES = 64, 256


class Judges:
    """`dino` and `edges` compare with the content, and `texture` and `colour` with the style."""

    def __init__(self) -> None:
        self.dino = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, dynamic_img_size=True).eval()
        self.resnet = timm.create_model("resnet18.tv_in1k", pretrained=True, features_only=True).eval()

    @torch.no_grad()
    def __call__(self, stylized: Tensor, content: Tensor, style: Tensor) -> dict[str, float]:
        grams = zip(self._grams(stylized), self._grams(style), strict=True)
        scores = {
            "dino": 1 - F.cosine_similarity(self._patches(stylized), self._patches(content), dim=-1).mean(),
            "edges": 1 - torch.corrcoef(torch.stack([_edges(stylized), _edges(content)]))[0, 1],
            "texture": torch.stack([(ours - theirs).norm() / theirs.norm() for ours, theirs in grams]).mean(),
            "colour": (_palette(stylized) - _palette(style)).abs().mean(),
        }
        return {name: score.item() for name, score in scores.items()}

    def _patches(self, image: Tensor) -> Tensor:
        """DINOv2's last features of each patch of 14 px."""
        size = [14 * round(side / 14) for side in image.shape[2:]]
        tokens = self.dino.forward_features(_normalised(F.interpolate(image, size, mode="bicubic")))
        return tokens[:, self.dino.num_prefix_tokens :]

    def _grams(self, image: Tensor) -> list[Tensor]:
        """Those of ResNet-18's stem and first three stages."""
        levels = (level[0].flatten(1) for level in self.resnet(_normalised(image))[:4])
        return [level @ level.T / level.shape[1] for level in levels]


def _normalised(image: Tensor) -> Tensor:
    return normalize(image, timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)


def _edges(image: Tensor) -> Tensor:
    """The length of the brightness gradient, at half the size."""
    grey = F.avg_pool2d(rgb_to_grayscale(image), 2)[0, 0]
    return torch.hypot(*torch.gradient(grey)).flatten()


def _palette(image: Tensor) -> Tensor:
    """Quantiles of the colours along fixed directions. Their mean difference is a sliced Wasserstein distance."""
    directions = F.normalize(torch.randn(DIRECTIONS, 3, generator=torch.Generator().manual_seed(0)))
    return (directions @ image[0].flatten(1)).quantile((torch.arange(QUANTILES) + 0.5) / QUANTILES, dim=1)
