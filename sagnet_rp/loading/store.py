"""One domain's training images, decoded once into a memory-mapped file or read from their files each time."""

import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from PIL import Image

from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.splits import ByDomain
from sagnet_rp.errors import UserError
from sagnet_rp.files.cache import cache_home, file_sha256, file_stamp, short_hash
from sagnet_rp.files.images import image_size, read_image
from sagnet_rp.files.progress import track
from sagnet_rp.files.threads import read_each
from sagnet_rp.files.writing import atomic, write_text
from sagnet_rp.settings.data import DataSettings

VERSION = 5
FILES = "files.txt"
STORED_SIDE = 256


class ImageStore:
    """`store[i]` is uint8 `(H, W, 3)`, the same whether it is cached or streamed.

    Small images of one size stay as they are. Others shrink to a shorter side of `side`, and keep their aspect.
    What is learnt about the files is kept under their names, sizes and change times, and shared between processes.
    Where that folder cannot be written, `unwritable` says why, and each process learns it anew.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        side: int,
        value_range: tuple[float, float] | None = None,
        tolerate_truncated: bool = False,
    ) -> None:
        self.domain, self.side = samples[0].domain, side
        self.value_range, self.tolerate_truncated = value_range, tolerate_truncated
        self.paths = [sample.path for sample in samples]
        self.pixels: torch.Tensor | None = None
        self.unwritable = ""
        files = [os.path.abspath(path) for path in self.paths]  # noqa: PTH100
        key = [VERSION, side, self.domain, value_range, tolerate_truncated, os.path.commonpath(files)]
        self.folder = cache_home() / "decoded" / short_hash(key) / short_hash([files, [*map(file_stamp, files)]])
        with self._lock():
            with self._writing():
                self._remove_earlier_versions({short_hash(file) for file in files})
                for abandoned in self.folder.glob(".partial-*"):
                    abandoned.unlink()
            self.shapes = self._shapes()
        self.offsets = np.concatenate([[0], np.cumsum(3 * self.shapes.prod(1))])

    @property
    def nbytes(self) -> int:
        return int(self.offsets[-1])

    def __getitem__(self, index: int) -> torch.Tensor:
        if self.pixels is None:
            return torch.from_numpy(self._decode(index))
        return self.pixels[self.offsets[index] : self.offsets[index + 1]].view(*self.shapes[index], 3)

    def cache(self) -> None:
        """Decode every file into the cache, unless that is done, and map it."""
        file = self.folder / "pixels.uint8"
        with self._lock():
            if not os.access(file, os.R_OK) or file.stat().st_size != self.nbytes:
                with self._writing():
                    self.folder.mkdir(exist_ok=True)
                if self.unwritable or self.nbytes > shutil.disk_usage(self.folder).free:
                    raise UserError(
                        f"cannot keep {self.nbytes / 1e9:.2g} GB of decoded images in {cache_home()} "
                        f"({self.unwritable or 'no room'}): set SAGNET_RP_HOME to another folder, "
                        "or stream with --data.cache none"
                    )
                with atomic(file) as partial, partial.open("wb") as output:
                    images = read_each(self._decode, range(len(self.paths)))
                    output.writelines(image.data for image in track(images, f"Decoding {self.domain}", len(self.paths)))
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch has no read-only tensors
                self.pixels = torch.from_numpy(np.memmap(file, np.uint8, mode="r"))

    def _remove_earlier_versions(self, files: set[str]) -> None:
        """Delete the domain's other caches that share most of their files with this one, which then records its own."""
        for other in set(self.folder.parent.glob("*/")) - {self.folder}:
            theirs = set((other / FILES).read_text().split()) if (other / FILES).is_file() else set()
            if 2 * len(theirs & files) >= len(theirs):
                shutil.rmtree(other, ignore_errors=True)
        if not (self.folder / FILES).is_file():
            write_text(self.folder / FILES, "\n".join(sorted(files)))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.unwritable = error.strerror or str(error)

    def _lock(self) -> AbstractContextManager[object]:
        with self._writing():
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            return FileLock(self.folder.parent / "lock").acquire()
        return nullcontext()

    def _shapes(self) -> np.ndarray:
        """Return the stored shapes if they match their checksum, since wrong ones would read as other images."""
        file, checksum = self.folder / "shapes.npy", self.folder / "shapes.sha256"
        with suppress(OSError):
            if file_sha256(file).encode() == checksum.read_bytes():
                return np.load(file)
        shapes = self._measure()
        with self._writing():
            with atomic(file) as partial:
                np.save(partial, shapes)
            write_text(checksum, file_sha256(file))
        return shapes

    def _measure(self) -> np.ndarray:
        sizes = read_each(lambda path: image_size(Path(path)), self.paths)
        shapes = np.array([(height, width) for width, height in sizes], dtype=np.int64)
        shorter = shapes.min(1, keepdims=True)
        if (shapes == shapes[0]).all() and shorter[0] <= 2 * self.side:
            return shapes
        return shapes * np.minimum(shorter, self.side) // shorter

    def _decode(self, index: int) -> np.ndarray:
        height, width = self.shapes[index]
        image = read_image(Path(self.paths[index]), self.value_range, self.tolerate_truncated)
        return np.array(image.resize((width, height), Image.Resampling.BILINEAR))


class DeviceStore:
    """Cached stores in one buffer on a device, from which a few operations gather images of any shapes."""

    def __init__(self, stores: Sequence[ImageStore], device: torch.device) -> None:
        sizes = [store.nbytes for store in stores]
        buffer = torch.empty(sum(sizes), dtype=torch.uint8, device=device)
        for part, store in zip(buffer.split(sizes), stores, strict=True):
            assert store.pixels is not None
            part.copy_(store.pixels)
        self.pixels = buffer.view(-1, 3)
        self.shapes = np.concatenate([store.shapes for store in stores])
        self.starts = np.cumsum([0, *self.shapes.prod(1)])
        self.first_rows = np.cumsum([0, *(len(store.paths) for store in stores)])

    def line_starts(self, sources: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`(B, H)`: where each line of these images starts, for the greatest height among them."""
        images = self.first_rows[sources] + rows
        heights, widths = self.shapes[images].T
        return self.starts[images, None] + np.arange(heights.max()) * widths[:, None]

    def lines(self, starts: torch.Tensor, width: int) -> torch.Tensor:
        """uint8 `(B, H, width, 3)`. A smaller image is padded with whatever follows it in the buffer."""
        places = starts[..., None] + torch.arange(width, device=starts.device)
        return self.pixels[places.clamp_(max=len(self.pixels) - 1)]


def stored_side(settings: DataSettings) -> int:
    return max(STORED_SIDE, settings.size * STORED_SIDE // 224)


def open_stores(sources: ByDomain, settings: DataSettings) -> list[ImageStore]:
    reading = stored_side(settings), settings.value_range, settings.broken == "tolerate"
    stores = [ImageStore(samples, *reading) for samples in sources.values()]
    small = sum(store.nbytes for store in stores) <= settings.cache_limit_gb * 1e9
    if settings.cache == "disk" or (settings.cache == "auto" and small):
        for store in stores:
            store.cache()
    return stores
