"""Draw the pictures of docs/style-study.md.

python -m studies.style.pictures runs/decoder
"""

import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.inputs import shared
from sagnet_rp.data.images import read_image
from sagnet_rp.files.figures import save_figure
from sagnet_rp.settings.stylize import StylizeSettings
from sagnet_rp.stylization.jobs.grid import style_grid
from sagnet_rp.stylization.jobs.sheet import picture_sheet
from studies.style import inputs
from studies.style.variants import VARIANTS, Variants

IMAGES = Path("docs/images")
WIDTH = 1100


@torch.no_grad()
def draw_presets(options: dict[str, Any]) -> None:
    variants, styles = Variants(options), inputs.dense_styles() | inputs.sparse_styles()
    portrait, rows = inputs.painting("monalisa"), []
    content = variants.encode(portrait)
    for name in ("starry_night_over_the_rhone", "the_scream", "outlines", "dots on white"):
        style = variants.encode(styles[name])
        cells = [(variant, variants.render(variant, content, style)) for variant in VARIANTS]
        rows += [[("content", portrait), *cells[:4], cells[9]], [("style", styles[name]), *cells[4:9]]]
    save_figure(picture_sheet(rows), IMAGES / "style-presets.jpg", dpi=85)


def draw_grids(options: dict[str, Any], folder: Path) -> None:
    """What `style-grid` draws for these settings."""
    inputs.dots("white", 0).save(dots := folder / "dots.png")
    portrait, scream = (shared(f"data/paintings/{name}.jpg") for name in ("monalisa", "the_scream"))
    grids = [
        ("matrices", [scream, dots], {"size": inputs.SIZE}),
        ("rate-groups", [scream], {"rp": {"matrix": "binary"}}),
        ("solvers", [scream], {"size": inputs.SIZE}),
    ]
    for comparison, styles, changes in grids:
        settings = StylizeSettings(**options | changes)
        style_grid(settings, comparison, [portrait], styles, folder / "grid.png")
        image = read_image(folder / "grid.png")
        image.thumbnail((WIDTH, WIDTH))
        image.save(IMAGES / f"style-{comparison}.jpg")


def main() -> None:
    options = inputs.weights(__doc__)
    draw_presets(options)
    with tempfile.TemporaryDirectory() as folder:
        draw_grids(options, Path(folder))


if __name__ == "__main__":
    main()
