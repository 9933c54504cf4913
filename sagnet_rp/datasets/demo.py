"""The demo set: generated shapes in four visual styles. It shows that the tools work, and proves nothing more.

In the three styles other than `sketch`, most shapes are filled with a texture typical of their class, so a network
can lean on either cue. The cue-conflict images fill each shape with every class's texture.
"""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw, ImageFilter

from sagnet_rp.files.cache import cache_home
from sagnet_rp.files.writing import atomic

VERSION = 1
SIDE = 48
FINE = 4  # outlines are drawn this much larger, then shrunk, to smooth them
PER_CLASS = 120
CONFLICTS_PER_PAIR = 12
TYPICAL = 0.85  # share of shapes that have their own class's texture
STYLES = ("cartoon", "neon", "photo", "sketch")


def _polygon(*radii: float, repeats: int) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, len(radii) * repeats, endpoint=False)
    return np.tile(radii, repeats) * np.exp(1j * (angles - np.pi / 2))


OUTLINES = {
    "circle": _polygon(0.85, repeats=40),
    "cross": np.concatenate([np.array([0.3 - 0.3j, 0.95 - 0.3j, 0.95 + 0.3j]) * 1j**turn for turn in range(4)]),
    "square": _polygon(1.05, repeats=4) * np.exp(1j * np.pi / 4),
    "star": _polygon(1.1, 0.45, repeats=5),
    "triangle": _polygon(1.1, repeats=3),
}
TEXTURES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "circle": lambda x, y: np.sin(x) + np.sin(y) > 0.8,
    "cross": lambda x, y: np.sin(x) > 0,
    "square": lambda x, y: np.sin(0.7 * x) * np.sin(0.7 * y) > 0,
    "star": lambda x, y: np.sin(y) > 0,
    "triangle": lambda x, y: np.zeros_like(x, dtype=bool),
}


def demo_root() -> Path:
    """Return the demo's `<style>/<shape>/*` folder, which is generated on first use."""
    return _generated() / "styles"


def demo_stimuli() -> Path:
    """Return the folder of the demo's cue-conflict images, as `<shape>/<shape><n>-<texture><m>.png`."""
    return _generated() / "cue-conflict"


def _generated() -> Path:
    folder = cache_home() / "datasets" / f"demo-{VERSION}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with atomic(folder) as partial:
                _generate(partial)
    return folder


def _generate(folder: Path) -> None:
    rng = np.random.default_rng(0)

    def save(image: Image.Image, *parts: str) -> None:
        folder.joinpath(*parts[:-1]).mkdir(parents=True, exist_ok=True)
        image.save(folder.joinpath(*parts), compress_level=1)

    for style, shape, number in product(STYLES, OUTLINES, range(PER_CLASS)):
        texture = shape if rng.random() < TYPICAL else rng.choice(list(TEXTURES))
        save(draw(shape, texture, style, rng), "styles", style, shape, f"{number:03}.png")
    for shape, texture, number in product(OUTLINES, TEXTURES, range(1, CONFLICTS_PER_PAIR + 1)):
        image = draw(shape, texture, STYLES[number % 3], rng)
        save(image, "cue-conflict", shape, f"{shape}{number}-{texture}{number}.png")


def draw(shape: str, texture: str, style: str, rng: np.random.Generator) -> Image.Image:
    inside, edge = _masks(shape, rng)
    y, x = np.mgrid[:SIDE, :SIDE] * rng.uniform(1.1, 1.5) + rng.uniform(0, 9, (2, 1, 1))
    pattern = TEXTURES[texture](x, y)[..., None]
    tint, other = rng.random((2, 3))
    if style == "cartoon":
        ground = 0.75 + 0.25 * other
        fill = np.where(pattern, 0.3 * tint, 0.35 + 0.5 * tint)
        ink = 0.0 * tint
    elif style == "neon":
        ground = 0.15 * other
        fill = np.where(pattern, 0.4 + 0.6 * tint, 0.25 * tint)
        ink = 0.6 + 0.4 * other
    elif style == "photo":
        clouds = Image.fromarray(rng.integers(50, 150, (4, 4, 3), np.uint8)).resize((SIDE, SIDE))
        fill = ink = np.where(pattern, 0.3 * tint, 0.6 + 0.4 * tint)
        ground = np.asarray(clouds) / 255 + rng.normal(0, 0.04, (SIDE, SIDE, 3))
    else:
        ground = np.full(3, rng.uniform(0.9, 1))
        ink = np.full(3, rng.uniform(0, 0.3))
        fill = ground - rng.uniform(0, 0.5) * rng.random((SIDE, SIDE, 1))
    image = (ground * (1 - inside) + fill * inside) * (1 - edge) + ink * edge
    drawn = Image.fromarray((255 * image.clip(0, 1)).astype(np.uint8))
    return drawn.filter(ImageFilter.GaussianBlur(0.5)) if style == "photo" else drawn


def _masks(shape: str, rng: np.random.Generator) -> list[np.ndarray]:
    """Return how far each pixel is covered by the shape's inside, and by its outline, each `(SIDE, SIDE, 1)`."""
    centre = complex(*rng.uniform(0.44, 0.56, 2))
    corners = FINE * SIDE * (centre + OUTLINES[shape] * rng.uniform(0.28, 0.4) * np.exp(1j * rng.uniform(-0.4, 0.4)))
    points = [(corner.real, corner.imag) for corner in corners]
    inside, edge = (Image.new("L", (FINE * SIDE,) * 2) for _ in range(2))
    ImageDraw.Draw(inside).polygon(points, fill=255)
    ImageDraw.Draw(edge).line([*points, points[0]], fill=255, width=int(rng.integers(FINE, 2 * FINE)))
    return [np.asarray(mask.reduce(FINE))[..., None] / 255 for mask in (inside, edge)]
