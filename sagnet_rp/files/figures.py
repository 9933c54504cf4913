"""Figures that need no display and leave matplotlib's global state alone."""

from pathlib import Path

from matplotlib.figure import Figure

from sagnet_rp.files.text import printable
from sagnet_rp.files.writing import atomic


def new_figure(width: float, height: float) -> Figure:
    """A figure of that size in inches."""
    return Figure(figsize=(width, height), layout="constrained")


def plain(text: object) -> str:
    """A user's text as a label: dollar signs in it start no formula."""
    return printable(text, keep="\n").replace("$", r"\$")


def save_figure(figure: Figure, path: Path, dpi: int = 130) -> None:
    with atomic(path) as partial:
        figure.savefig(partial, dpi=dpi)
