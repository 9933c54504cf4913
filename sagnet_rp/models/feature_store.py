"""Rows of features on disk, each under the hash of its picture's bytes."""

import hashlib
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from sagnet_rp.data.download import cache_home
from sagnet_rp.files.atomic import atomic
from sagnet_rp.files.progress import progress

FORMAT = 1
SHARD = 256
"""Pictures to a file, which is also the most work that an interruption loses."""


class FeatureStore:
    """The features of one `recipe`, which names all that decides them but the picture.

    Files are only ever added, so any number of processes share a store. Without `on_disk` it lives in memory.
    """

    def __init__(self, recipe: Mapping[str, object], on_disk: bool = True) -> None:
        name = hashlib.sha256(json.dumps([FORMAT, recipe], sort_keys=True).encode()).hexdigest()[:24]
        self.folder = cache_home() / "features" / name if on_disk else None
        self._rows: dict[str, tuple[Tensor, int]] = {}
        self._seen: set[Path] = set()

    def fetch(self, hashes: Sequence[str], compute: Callable[[list[str]], Tensor], description: str) -> Tensor:
        """A row for each hash. `compute` is asked for those that no process has stored yet."""
        self._read_new_files()
        wanted = list(dict.fromkeys(hashes))
        parts = [wanted[start : start + SHARD] for start in range(0, len(wanted), SHARD)]
        shards = [(shard, count) for shard in parts if (count := len(self._missing(shard)))]
        with progress(description, sum(count for _, count in shards)) as advance:
            for waits in (False, True):  # first the shards that no other process is at
                for shard, count in list(shards):
                    with suppress(Timeout), self._lock(shard, waits):
                        self._fill(shard, compute)
                        shards.remove((shard, count))
                        advance(count)
        return torch.stack([rows[number] for rows, number in map(self._rows.__getitem__, hashes)])

    def _missing(self, hashes: list[str]) -> list[str]:
        return [key for key in hashes if key not in self._rows]

    def _lock(self, shard: list[str], waits: bool) -> AbstractContextManager[object]:
        if self.folder is None:
            return nullcontext()
        (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "locks" / shard[0], timeout=-1 if waits else 0)

    def _fill(self, shard: list[str], compute: Callable[[list[str]], Tensor]) -> None:
        self._read_new_files()
        if not (hashes := self._missing(shard)):
            return
        features = compute(hashes).contiguous()
        self._remember(hashes, features)
        if self.folder:
            pictures = torch.tensor([list(bytes.fromhex(key)) for key in hashes], dtype=torch.uint8)
            file = self.folder / f"{uuid.uuid4().hex}.safetensors"
            with atomic(file) as partial:
                partial.write_bytes(save({"pictures": pictures, "features": features}))
            self._seen.add(file)

    def _read_new_files(self) -> None:
        files = set(self.folder.glob("[!.]*.safetensors")) if self.folder else set()
        for file in sorted(files - self._seen):
            try:
                stored = load_file(file)
                self._remember([row.tobytes().hex() for row in stored["pictures"].numpy()], stored["features"])
            except (SafetensorError, KeyError):  # damaged: its pictures are computed again
                file.unlink(missing_ok=True)
        self._seen |= files

    def _remember(self, hashes: Sequence[str], features: Tensor) -> None:
        self._rows |= {key: (features, number) for number, key in enumerate(hashes)}
