"""Picture files as tensors and back, resized and within a pixel limit."""

import io
from os import PathLike
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from sagnet_rp.data.images import SUFFIXES, image_size, read_image, upright_rgb
from sagnet_rp.errors import UserError
from sagnet_rp.files.atomic import atomic

Picture = str | PathLike[str] | Image.Image

PADDED_SIDE = 32
"""A thinner picture is padded to about this, and costs as much."""
QUALITY = 95


def load_picture(source: Picture, shorter: int | None, limit: float, flag: str = "--size") -> Tensor:
    """Upright RGB in [0, 1], (1, 3, H, W), with its `shorter` side resized. A file is measured before it is decoded."""
    if isinstance(source, Image.Image):
        image = upright_rgb(source)
        return as_tensor(image, _fitted(image.size, shorter, limit, "the picture", flag))
    size = _fitted(image_size(Path(source)), shorter, limit, str(source), flag)
    return as_tensor(read_image(Path(source)), size)


def _fitted(size: tuple[int, int], shorter: int | None, limit: float, name: str, flag: str) -> tuple[int, int]:
    width, height = (round(side * shorter / min(size)) for side in size) if shorter else size
    if max(width, PADDED_SIDE) * max(height, PADDED_SIDE) > limit:
        raise UserError(
            f"{name}: {width} x {height} px is beyond the limit of {limit / 1e6:g} megapixels. "
            f"Shrink it with {flag}, or raise --max_megapixels"
        )
    return width, height


def as_tensor(image: Image.Image, size: tuple[int, int] | None = None) -> Tensor:
    return pil_to_tensor(image.resize(size or image.size, Image.Resampling.LANCZOS))[None] / 255


def as_image(picture: Tensor) -> Image.Image:
    pixels = picture[0].clamp(0, 1).mul_(255).round_().to(torch.uint8)
    return Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} needs the suffix of a picture: {', '.join(sorted(SUFFIXES))}")


def save_picture(image: Image.Image, path: Path) -> None:
    with atomic(path) as partial:
        partial.write_bytes(file_bytes(image, path))


def file_bytes(image: Image.Image, path: Path) -> bytes:
    """In the format that the suffix names. Writing to a file itself, Pillow can miss that the disk has filled."""
    buffer, kind = io.BytesIO(), Image.registered_extensions().get(path.suffix.lower())
    try:
        image.save(buffer, kind, **({"quality": QUALITY} if kind in ("JPEG", "WEBP", "AVIF") else {}))
    except (ValueError, RuntimeError, OSError) as error:  # a format's own limits, such as WebP's 16,383 px
        raise UserError(f"{path}: cannot write the picture ({error})") from None
    return buffer.getvalue()


def refuse_to_overwrite(inputs: list[Path], outputs: list[Path]) -> None:
    """Files are compared by identity, which sees through links and through a file system that ignores case."""
    existing = {_identity(path): path for path in outputs if path.exists()}
    for path in inputs if existing else []:
        if path.exists() and _identity(path) in existing:
            raise UserError(f"{existing[_identity(path)]} would overwrite the input {path}. Choose another --out")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
