"""A run's chosen model, as a file and as a module."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sagnet_rp.data.preprocessing import Preprocessing
from sagnet_rp.errors import UserError
from sagnet_rp.files.tensors import load_tensors, save_tensors
from sagnet_rp.formats import FORMAT, check_format
from sagnet_rp.models.backbones import WithoutInitialisation, empty_backbone, linear_from
from sagnet_rp.models.locations import model_file


class Classifier(nn.Module):
    """The plain backbone, with its `classes` and `preprocessing`: `model(model.preprocessing(path)[None])`."""

    def __init__(
        self,
        name: str,
        backbone: Any,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        imagenet_head: nn.Linear | None = None,
    ) -> None:
        super().__init__()
        self.name, self.backbone, self.classes, self.preprocessing = name, backbone, list(classes), preprocessing
        self.imagenet_head = imagenet_head

    def forward(self, images: Tensor) -> Tensor:
        """Logits, in the order of `classes`."""
        return self.backbone(images)

    def embed(self, images: Tensor) -> Tensor:
        """The classifier's input, which `imagenet_head` takes too."""
        return self.backbone.forward_head(self.backbone.forward_features(images), pre_logits=True)

    @torch.no_grad()
    def logits_of(self, views: Iterable[Tensor]) -> Tensor:
        """Logits for batches of `preprocessing.views`, on the model's device."""
        like = next(self.parameters())
        batches = [self(self.preprocessing.to_input(view.to(like.device)).to(like.dtype)) for view in views]
        return torch.cat(batches) if batches else like.new_empty(0, len(self.classes))

    def save(self, path: Path) -> None:
        content = {
            "format": FORMAT,
            "backbone": self.name,
            "classes": self.classes,
            "preprocessing": asdict(self.preprocessing),
            "state_dict": {name: value.cpu().contiguous() for name, value in self.backbone.state_dict().items()},
            "imagenet_head": self.imagenet_head and plain_weights(self.imagenet_head),
        }
        save_tensors(content, path)


def plain_weights(module: nn.Module) -> dict[str, Tensor]:
    """A contiguous copy of the state dict, on the CPU."""
    state = module.state_dict()
    return {name: value.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, value in state.items()}


def load_model(run: str | Path) -> Classifier:
    """The model of a finished run folder, or of its `selected.ckpt`, in evaluation mode on the CPU.

    It downloads nothing, and runs no code from the run.
    """
    path = Path(run).expanduser()
    if not path.is_file():
        path = model_file(path)
    stored = load_tensors(path)
    if not isinstance(stored, dict) or "preprocessing" not in stored:
        raise UserError(f"{path} is not a run's chosen model: give the run folder, or its checkpoints/selected.ckpt")
    check_format(stored.get("format"), path)
    preprocessing = Preprocessing(**stored["preprocessing"])
    with torch.random.fork_rng(devices=[]), WithoutInitialisation():
        backbone = empty_backbone(stored["backbone"], len(stored["classes"]), preprocessing.size)
    backbone.load_state_dict(stored["state_dict"])
    head = linear_from(stored["imagenet_head"]) if stored["imagenet_head"] else None
    return Classifier(stored["backbone"], backbone, stored["classes"], preprocessing, head).eval()
