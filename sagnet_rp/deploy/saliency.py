"""Where in a picture a model found the class that it named."""

import torch
from matplotlib import colormaps
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from sagnet_rp.hardware import exact_float32
from sagnet_rp.models.classifier import Classifier

CELLS = 14


@exact_float32()
@torch.enable_grad()
def saliency(model: Classifier, view: Tensor, label: int) -> Tensor:
    """`(H, W)` in [0, 1] for one uint8 view, for the lead of class `label` over the mean class.

    It is Grad-CAM (Selvaraju et al. 2017) where the backbone ends in a map. A transformer's last patch tokens reach no
    logit, so there it is the size of the pixels' gradient, in cells.
    """
    images = model.preprocessing.to_input(view[None].to(next(model.parameters()).device)).requires_grad_()
    features = model.backbone.forward_features(images)
    logits = model.backbone.forward_head(features)[0]
    is_map = features.ndim == 4 and getattr(model.backbone, "output_fmt", "NCHW") == "NCHW" and features.shape[2] > 1
    (gradient,) = torch.autograd.grad(logits[label] - logits.mean(), features if is_map else images)
    if is_map:
        cells = (gradient.mean((2, 3), keepdim=True) * features.detach()).sum(1, keepdim=True).relu()
    else:
        cells = adaptive_avg_pool2d(gradient.norm(dim=1, keepdim=True).cpu(), CELLS)
    heat = interpolate(cells.cpu(), view.shape[:2], mode="bilinear")[0, 0]
    return heat / heat.max().clamp_min(1e-30)


def overlay(view: Tensor, heat: Tensor) -> Image.Image:
    """The picture in grey, under the map in colour."""
    grey = Image.fromarray(view.numpy()).convert("L").convert("RGB")
    return Image.blend(grey, Image.fromarray(colormaps["inferno"](heat.numpy(), bytes=True)[..., :3]), 0.6)
