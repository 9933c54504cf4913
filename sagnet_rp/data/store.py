"""One domain's training images, decoded once into a memory-mapped file or read from their files each time."""

import hashlib
import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from PIL import Image

from sagnet_rp.data.dataset import Sample
from sagnet_rp.data.download import cache_home
from sagnet_rp.data.images import image_size, read_image
from sagnet_rp.data.threads import read_each
from sagnet_rp.errors import UserError
from sagnet_rp.files.atomic import atomic
from sagnet_rp.files.progress import track

FORMAT = 1


class ImageStore:
    """`store[i]` is uint8 `(H, W, 3)`, the same whether it is cached or streamed.

    Small images of one size stay as they are. Others shrink to a shorter side of `side`, and keep their aspect.
    What is learnt about the files is kept under their names, sizes and change times, and shared between processes.
    """

    def __init__(self, samples: Sequence[Sample], side: int) -> None:
        self.domain = samples[0].domain
        self.paths = [sample.path for sample in samples]
        self.pixels: torch.Tensor | None = None
        home = cache_home() / "decoded" / _digest([FORMAT, side, self.domain, *map(os.path.abspath, self.paths)])
        self.folder = home / _digest([_stamp(path) for path in self.paths])
        with self._lock():
            for outdated in {*home.glob("*/")} - {self.folder}:
                shutil.rmtree(outdated, ignore_errors=True)
            for abandoned in self.folder.glob(".partial-*"):
                abandoned.unlink()
            if not (self.folder / "shapes.npy").exists():
                with atomic(self.folder / "shapes.npy") as partial:
                    np.save(partial, self._measure(side))
            self.shapes = np.load(self.folder / "shapes.npy")
        self.offsets = np.concatenate([[0], np.cumsum(3 * self.shapes.prod(1))])

    @property
    def nbytes(self) -> int:
        return int(self.offsets[-1])

    def __getitem__(self, index: int) -> torch.Tensor:
        if self.pixels is None:
            return torch.from_numpy(self._decode(index))
        return self.pixels[self.offsets[index] : self.offsets[index + 1]].view(*self.shapes[index], 3)

    def verify(self) -> None:
        """Decode every file once, so that a broken one is named now and not in the middle of a run."""
        with self._lock():
            if not (self.folder / "verified").exists():
                for _ in self._decode_all("Checking"):
                    pass

    def cache(self) -> None:
        """Decode every file into the cache, unless that is done, and map it."""
        file = self.folder / "pixels.uint8"
        with self._lock():
            if not file.exists() or file.stat().st_size != self.nbytes:
                if self.nbytes > shutil.disk_usage(self.folder).free:
                    raise UserError(
                        f"{self.folder} has no room for {self.nbytes / 1e9:.1f} GB of decoded images: "
                        "set SAGNET_RP_HOME to a larger disk, or stream with --data.cache none"
                    )
                with atomic(file) as partial, partial.open("wb") as output:
                    output.writelines(image.data for image in self._decode_all("Decoding"))
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch has no read-only tensors
                self.pixels = torch.from_numpy(np.memmap(file, np.uint8, mode="r"))

    def _lock(self) -> FileLock:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder.parent / "lock")

    def _measure(self, side: int) -> np.ndarray:
        sizes = read_each(lambda path: image_size(Path(path)), self.paths)
        shapes = np.array([(height, width) for width, height in sizes], dtype=np.int64)
        shorter = shapes.min(1, keepdims=True)
        if (shapes == shapes[0]).all() and shorter[0] <= 2 * side:
            return shapes
        return shapes * np.minimum(shorter, side) // shorter

    def _decode(self, index: int) -> np.ndarray:
        height, width = self.shapes[index]
        return np.array(read_image(Path(self.paths[index])).resize((width, height), Image.Resampling.BILINEAR))

    def _decode_all(self, verb: str) -> Iterator[np.ndarray]:
        yield from track(read_each(self._decode, range(len(self.paths))), f"{verb} {self.domain}", len(self.paths))
        (self.folder / "verified").touch()


def _stamp(path: str) -> tuple[int, int, int]:
    status = Path(path).stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(parts: Sequence[object]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
