"""Figures that need no display and leave matplotlib's global state alone."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import ExifTags, Image

from sagnet_rp.files.text import printable
from sagnet_rp.files.writing import atomic, check_outputs

UNSIGNED = (".jpg", ".jpeg", ".tif", ".tiff", ".webp")
FIGURES = (".png", ".pdf", ".svg", ".eps", ".ps", *UNSIGNED)
MAKER = "Matplotlib"  # which signs the other formats itself


def new_figure(width: float, height: float) -> Figure:
    """A figure of that size in inches."""
    return Figure(figsize=(width, height), layout="constrained")


def plain(text: object) -> str:
    """A user's text as a label: dollar signs in it start no formula."""
    return printable(text, keep="\n").replace("$", r"\$")


def check_figure(path: Path, inputs: Iterable[Path] = (), run: Path | None = None) -> None:
    check_outputs([path], inputs, FIGURES, MAKER, run)


def save_figure(figure: Figure, path: Path, dpi: int = 130) -> None:
    check_figure(path)
    exif, suffix = Image.Exif(), path.suffix.lower()
    exif[ExifTags.Base.Software] = MAKER
    options: dict[str, Any] = {"pil_kwargs": {"exif": exif.tobytes()}} if suffix in UNSIGNED else {}
    with atomic(path) as partial:
        figure.savefig(partial, dpi=dpi, **options)
