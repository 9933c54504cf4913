"""`python -m studies.front_picture` draws the README's picture, from the shapes of `sagnet-rp demo`."""

from pathlib import Path

import numpy as np

from sagnet_rp.datasets.demo import OUTLINES, STYLES, draw
from sagnet_rp.files.figures import new_figure, save_figure

figure, rng = new_figure(11, 2.3), np.random.default_rng(1)
known, arrow, new = figure.subfigures(1, 3, width_ratios=[3, 0.3, 1])
known.suptitle("Train on the styles or sites that you have")
new.suptitle("Measure on a new one")
arrow.text(0.5, 0.42, "→", fontsize=34, ha="center", va="center")
for axes, style in zip([*known.subplots(1, 3), new.subplots()], STYLES, strict=True):
    images = [np.asarray(draw(shape, shape, style, rng).convert("RGB")) for shape in [*OUTLINES, "star"]]
    axes.imshow(np.vstack([np.hstack(images[:3]), np.hstack(images[3:])]), interpolation="bicubic")
    axes.set(xticks=[], yticks=[], xlabel=style)
save_figure(figure, Path("docs/images/domains.png"), dpi=90)
