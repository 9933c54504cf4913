"""Images as tensors and back, resized and within a pixel limit, and a style's colours changed to the content's."""

import io
from os import PathLike
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from sagnet_rp.errors import UserError
from sagnet_rp.files.depth import tell_if_dim
from sagnet_rp.files.images import image_size, read_image, upright_rgb
from sagnet_rp.files.walk import WRITTEN
from sagnet_rp.files.writing import atomic

AnyImage = str | PathLike[str] | Image.Image

PADDED_SIDE = 32
"""A thinner image is padded to about this, and costs as much."""
QUALITY = 95
SMALLEST_SPREAD = 1e-4
"""Far below one step of 8 bits, so that only a flat channel is affected."""


def load_image(source: AnyImage, shorter: int | None, limit: float, flag: str = "--size") -> Tensor:
    """Upright RGB in [0, 1], (1, 3, H, W), with its `shorter` side resized. A file is measured before it is decoded."""
    if isinstance(source, Image.Image):
        image = upright_rgb(source)
        return as_tensor(image, _fitted(image.size, shorter, limit, "the image", flag))
    size = _fitted(image_size(Path(source)), shorter, limit, str(source), flag)
    return as_tensor(tell_if_dim(read_image(Path(source)), source), size)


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


def as_image(image: Tensor) -> Image.Image:
    pixels = image[0].clamp(0, 1).mul_(255).round_().to(torch.uint8)
    return Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in WRITTEN:
        raise UserError(f"{path} needs the suffix of an image: {', '.join(sorted(WRITTEN))}")


def save_image(image: Image.Image, path: Path) -> None:
    with atomic(path) as partial:
        partial.write_bytes(file_bytes(image, path))


def file_bytes(image: Image.Image, path: Path) -> bytes:
    """In the format that the suffix names. Writing to a file itself, Pillow can miss that the disk has filled."""
    buffer, kind = io.BytesIO(), Image.registered_extensions().get(path.suffix.lower())
    try:
        image.save(buffer, kind, **({"quality": QUALITY} if kind in ("JPEG", "WEBP", "AVIF") else {}))
    except (ValueError, RuntimeError, OSError) as error:  # a format's own limits, such as WebP's 16,383 px
        raise UserError(f"{path}: cannot write the image ({error})") from None
    return buffer.getvalue()


def recolour(style: Tensor, content: Tensor) -> Tensor:
    """`style` with the RGB mean and covariance of `content` (CORAL; Gatys et al. 2016). Both are (1, 3, H, W).

    With Z the standardised pixels and C = (Z Z^T + I) / n, the result is d_c C_c^(1/2) C_s^(-1/2) Z_s + m_c.
    Dividing by n keeps the contrast when the two sizes differ.
    """
    style_mean, style_spread, style_correlation = _colour_statistics(style)
    content_mean, content_spread, content_correlation = _colour_statistics(content)
    mixing = _power(content_correlation, 0.5) @ _power(style_correlation, -0.5)
    pixels = content_spread * mixing @ ((style.reshape(3, -1) - style_mean) / style_spread) + content_mean
    return pixels.view(style.shape).to(style.dtype)


def _colour_statistics(image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    pixels = image.reshape(3, -1).double()
    count, mean = pixels.shape[1], pixels.mean(1, keepdim=True)
    centred = pixels - mean
    scatter = centred @ centred.T
    spread = (scatter.diagonal()[:, None] / max(count - 1, 1)).sqrt().clamp(min=SMALLEST_SPREAD)
    return mean, spread, (scatter / (spread * spread.T) + torch.eye(3, device=image.device)) / count


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values**exponent @ vectors.T
