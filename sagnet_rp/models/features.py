"""What a frozen backbone makes of pictures, computed once for each backbone and picture."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sagnet_rp.data.contents import content_hashes
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.hardware import autocast, exact_float32
from sagnet_rp.models.backbones import classifier_prefixes
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.models.feature_store import FeatureStore

BATCH = 32


class FrozenFeatures:
    """Call it on files for the classifier's input, float32 `(N, D)` on the CPU.

    The cache is keyed by the weights below the classifier, the preprocessing, the precision and each file's bytes.
    So it serves every dataset, split and seed, and follows a picture that is moved or replaced.
    """

    def __init__(self, model: Classifier, device: torch.device, precision: str = "float32", cache: bool = True) -> None:
        self.model, self.device, self.precision, self.cache = model, device, precision, cache
        preprocessing = model.preprocessing
        values = {field: getattr(preprocessing, field.name) for field in fields(preprocessing)}
        self._recipe = {
            "backbone": model.name,
            "weights": _weights_digest(model.backbone),
            "preprocessing": {field.name: value for field, value in values.items() if value != field.default},
        }
        self._stores: dict[str, FeatureStore] = {}

    def __call__(self, paths: Sequence[Path | str], precision: str | None = None) -> Tensor:
        def embed(chosen: list[Path | str], hashes: list[str]) -> Iterable[Tensor]:
            for views in self.model.preprocessing.views(chosen, BATCH):
                yield self.model.embed(self.model.preprocessing.to_input(views.to(self.device)))

        return self.cached(paths, embed, {"precision": precision or self.precision}, "Computing features")

    def cached(
        self,
        paths: Sequence[Path | str],
        embed: Callable[[list[Path | str], list[str]], Iterable[Tensor]],
        variant: dict[str, Any],
        description: str,
    ) -> Tensor:
        """The rows that `embed(paths, hashes)` yields in batches. `variant` says how, with at least the precision."""
        hashes = content_hashes(paths)
        if unreadable := [path for path, key in zip(paths, hashes, strict=True) if not key]:
            raise UserError(f"these files cannot be opened: {first_few(unreadable)}")
        path_of = dict(zip(hashes, paths, strict=True))

        def compute(missing: list[str]) -> Tensor:
            self.model.eval().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            with torch.no_grad(), exact_float32(), autocast(self.device, variant["precision"]):
                return torch.cat(
                    [
                        rows.to("cpu", torch.float32, copy=True)
                        for rows in embed([path_of[key] for key in missing], missing)
                    ]
                )

        store = self._stores.setdefault(repr(variant), FeatureStore(self._recipe | variant, self.cache))
        return store.fetch(hashes, compute, description)


def _weights_digest(backbone: Any) -> str:
    """A checksum of every tensor but the classifier's. A CRC for each is several times quicker than one SHA-256."""
    skipped = classifier_prefixes(backbone)
    sums = [
        (name, tuple(tensor.shape), zlib.crc32(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data))
        for name, tensor in backbone.state_dict().items()
        if not name.startswith(skipped)
    ]
    return hashlib.sha256(repr(sums).encode()).hexdigest()
