"""Write the colour set: `python studies/colour/make_set.py DIR [DOMAIN...]`.

An image is a circle or a cross, red or green. In every domain the shape gives the class four times in five.
The colour gives it more often than that in the sources taken together, and points the other way in the target.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SIDE, FINE = 32, 4
SHAPE_AGREES = 0.8
DOMAINS = {"agree98": (0.98, 3000), "agree78": (0.78, 3000), "agree10": (0.1, 1000)}
"""How often the colour agrees with the class, and the number of images."""


def draw(is_cross: bool, is_green: bool, rng: np.random.Generator) -> Image.Image:
    image = Image.new("RGB", (FINE * SIDE,) * 2)
    (x, y), radius = FINE * SIDE * rng.uniform(0.42, 0.58, 2), FINE * SIDE * rng.uniform(0.25, 0.38)
    pen, level = ImageDraw.Draw(image), int(rng.integers(160, 256))
    colour, width = (0, level, 0) if is_green else (level, 0, 0), int(FINE * rng.uniform(2, 4))
    if is_cross:
        for arm in radius * np.exp(1j * (rng.uniform(-0.3, 0.3) + np.array([0, np.pi / 2]))):
            pen.line([x - arm.real, y - arm.imag, x + arm.real, y + arm.imag], colour, width)
    else:
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], outline=colour, width=width)
    return image.reduce(FINE)


def write(root: Path, domain: str) -> None:
    colour_agrees, count = DOMAINS[domain]
    rng = np.random.default_rng(list(DOMAINS).index(domain))
    for number in range(count):
        is_cross = bool(number % 2)
        cues = (is_cross == (rng.random() < agrees) for agrees in (SHAPE_AGREES, colour_agrees))
        folder = root / domain / ("cross" if is_cross else "circle")
        folder.mkdir(parents=True, exist_ok=True)
        draw(*cues, rng).save(folder / f"{number:04}.png")


if __name__ == "__main__":
    for name in sys.argv[2:] or DOMAINS:
        write(Path(sys.argv[1]), name)
