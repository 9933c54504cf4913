"""What a frozen backbone makes of images, computed once for each backbone and image."""

import hashlib
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from sagnet_rp.errors import UserError
from sagnet_rp.files.cache import Cache, cache_home, content_hashes, short_hash
from sagnet_rp.files.progress import progress
from sagnet_rp.files.threads import attempt_each
from sagnet_rp.loading.preprocessing import structure
from sagnet_rp.models.backbones import classifier_prefixes
from sagnet_rp.models.classifier import Classifier, run_network
from sagnet_rp.models.probe import Anchor

VERSION = 4
SHARD = 256
"""Images that one process computes at a time, which is also the most work that an interruption loses."""
AT_ONCE = 32


class FeatureStore:
    """The rows of one `recipe`, which names all that decides them but the image. Processes share it, if `on_disk`."""

    def __init__(self, recipe: Mapping[str, object], on_disk: bool = True) -> None:
        self.rows = Cache(f"features/{short_hash([VERSION, sorted(recipe.items())])}" if on_disk else None)

    def fetch(
        self, hashes: Sequence[str], compute: Callable[[list[str]], Tensor], description: str, dtype: type = np.float32
    ) -> Tensor:
        """A flat row for each hash, and no other is loaded. `compute` is asked for those that are not stored yet."""
        wanted, missing = list(dict.fromkeys(hashes)), set(self.rows.missing(hashes))
        parts = [wanted[start : start + SHARD] for start in range(0, len(wanted), SHARD)]
        shards = [shard for shard in parts if missing.intersection(shard)]
        with progress(description, len(missing)) as advance:
            for waits in (False, True):  # first the shards that no other process is at
                for shard in list(shards):
                    with suppress(Timeout), self._lock(shard, waits):
                        if new := self.rows.missing(shard):
                            rows: np.ndarray = compute(new).numpy(force=True).astype(dtype)
                            self._keep(dict(zip(new, rows, strict=True)))
                        shards.remove(shard)
                        advance(len(missing.intersection(shard)))
        return torch.from_numpy(np.stack([np.frombuffer(self.rows.known[key], dtype) for key in hashes]))

    def _keep(self, rows: dict[str, np.ndarray]) -> None:
        """The NaN of a file that could not be read stays off the disk."""
        self.rows.store({key: row.tobytes() for key, row in rows.items() if not np.isnan(row.flat[0])})
        self.rows.known |= {key: row.tobytes() for key, row in rows.items() if np.isnan(row.flat[0])}

    def _lock(self, shard: list[str], waits: bool) -> AbstractContextManager[object]:
        """Return the lock of a shard. Shards share 16 files, so that those never pile up."""
        if self.rows.file is None or not os.access(cache_home(), os.W_OK):
            return nullcontext()
        (folder := self.rows.file.with_suffix(".locks")).mkdir(parents=True, exist_ok=True)
        return FileLock(folder / (shard[0][:1] or "0"), timeout=-1 if waits else 0)


class FrozenEncoder:
    """Call it on files for the head's input, float32 `(N, D)` on the CPU.

    The cache is keyed by the weights below the head, the preprocessing, the precision and each file's bytes.
    So it serves every dataset, split and seed, and follows an image that is moved or replaced.
    """

    def __init__(self, model: Classifier, cache: bool = True) -> None:
        self.model = model
        fingerprint = [model.name, _weights_digest(model.backbone), asdict(model.preprocessing), model.precision]
        self.store = FeatureStore({"encoder": fingerprint}, cache)

    def __call__(self, paths: Sequence[Path | str]) -> Tensor:
        return self.of_each_view(paths).mean(1)

    def of_each_view(self, paths: Sequence[Path | str]) -> Tensor:
        """Return the features `(N, V, D)`."""
        features, structures = self.look(paths)
        for path in compress(paths, structures[:, 0].isnan().tolist()):
            self.model.preprocessing.pixels(path)  # which says why it cannot be read
            raise UserError(f"{path} could not be read")
        return features

    def look(self, paths: Sequence[Path | str]) -> tuple[Tensor, Tensor]:
        """Return the features of each view, and each image's `structure`, which is NaN where a file cannot be read."""
        model, preprocessing = self.model, self.model.preprocessing
        nothing = torch.zeros(preprocessing.size, preprocessing.size, 3, dtype=torch.uint8)

        hashes = content_hashes(paths)
        path_of = dict(zip(hashes, paths, strict=True))

        def embed(missing: list[str]) -> Tensor:
            rows, read = [], attempt_each(preprocessing.pixels, [path_of[key] for key in missing])
            while batch := list(islice(read, preprocessing.at_once(AT_ONCE))):
                pixels = torch.stack([nothing if isinstance(one, UserError) else one for one in batch])
                _, features = run_network(model, model.of_each_view, preprocessing, [pixels], model.precision)
                rows.append(torch.cat([structure(pixels), features.view(len(batch), -1)], 1))
                rows[-1][[isinstance(one, UserError) for one in batch]] = torch.nan
            return torch.cat(rows)

        found = self.store.fetch(hashes, embed, "Computing features")
        return found[:, 2:].unflatten(1, (preprocessing.view_count, -1)), found[:, :2]


def freeze(model: Classifier, device: torch.device, precision: str, cache: bool) -> Classifier:
    """Return the model, whose features from now on come from the cache. A head that has learnt anchors a probe."""
    if not model.has_linear_head:
        raise UserError(f"model.backbone: a probe needs one linear classifier, and {model.name} has none")
    if model.encoder is None:
        model.place(device).precision = precision
        model.encoder = FrozenEncoder(model, cache)
    if model.is_fitted and model.anchor is None:
        model.anchor = Anchor(*model.get_head())
    return model


def _weights_digest(backbone: Any) -> str:
    """A checksum of every tensor but the classifier's. A CRC for each is several times quicker than one SHA-256."""
    skipped = classifier_prefixes(backbone)
    sums = [
        (name, tuple(tensor.shape), zlib.crc32(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data))
        for name, tensor in backbone.state_dict().items()
        if not name.startswith(skipped)
    ]
    return hashlib.sha256(repr(sums).encode()).hexdigest()
