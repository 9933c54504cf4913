"""`style-grid`: the paper's comparisons of RP settings, in one image."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from sagnet_rp.errors import UserError
from sagnet_rp.files.figures import check_figure, new_figure, plain, save_figure
from sagnet_rp.files.progress import track
from sagnet_rp.rp import RandomProjection, kurtosis
from sagnet_rp.rp.matrices import OperatorCache
from sagnet_rp.settings.rp import RPSettings
from sagnet_rp.settings.style import StylizeSettings, variants
from sagnet_rp.stylization.images import as_image
from sagnet_rp.stylization.manifest import gather
from sagnet_rp.stylization.method import Encoded
from sagnet_rp.stylization.stylizer import Stylizer

DEFAULT_SIZE = 288
"""Large enough for 256 groups at rate 0.2."""
MAX_ROWS = 64
Cell = tuple[str, Image.Image]
INCHES = 1.8


def style_grid(
    settings: StylizeSettings, comparison: str, content: Sequence[Path], style: Sequence[Path], out: Path
) -> dict[str, Any]:
    """Draw every content in every style, and give each input's kurtosis."""
    contents, styles = (list(gather(paths).values()) for paths in (content, style))
    grid = Grid(settings.model_copy(update={"size": settings.size or DEFAULT_SIZE}), comparison)
    if (count := len(contents) * len(styles) * len(grid.variants)) > MAX_ROWS:
        raise UserError(f"{len(contents)} contents and {len(styles)} styles make {count} rows; at most {MAX_ROWS} fit")
    if settings.style_weights:
        raise UserError("style-grid shows each style on its own, and takes no --style_weights")
    check_figure(out, [*contents, *styles])
    rows = [row for pair in track(list(product(contents, styles)), "Comparing") for row in grid.rows(*pair)]
    save_figure(image_sheet(rows), out, dpi=round(min(settings.size or DEFAULT_SIZE, 512) / INCHES))
    return {"out": str(out), "compare": comparison, "kurtosis": grid.kurtoses}


class Grid:
    def __init__(self, settings: StylizeSettings, comparison: str) -> None:
        self.stylizer, self.variants = Stylizer(settings), variants(comparison, settings)
        self.cache = OperatorCache((settings.rp or RPSettings()).cache_gb * 1e9)  # one bound for all the variants
        self.kurtoses: dict[str, float | None] = {}

    @torch.no_grad()
    def rows(self, content_path: Path, style_path: Path) -> list[list[Cell]]:
        stylizer = self.stylizer
        image, styles = stylizer.read_content(content_path), stylizer.styles(style_path)
        blend = stylizer.encode_styles(styles, image)
        content = stylizer.loaded.method.content(image.to(stylizer.loaded.device))
        inputs = [
            self._input_cell("content", content_path, image, content),
            self._input_cell("style", style_path, styles.images[0], blend[0][0]),
        ]
        return [
            inputs + [(caption, stylizer.render(content, blend, self._module(rp))) for caption, rp in row.items()]
            for row in self.variants
        ]

    def _module(self, settings: RPSettings | None) -> RandomProjection | None:
        if settings is None:
            return None
        rp = RandomProjection(settings, self.stylizer.settings.seed).eval()
        rp.cache = self.cache
        return rp

    def _input_cell(self, role: str, path: Path, image: Tensor, encoded: Encoded) -> Cell:
        """The kurtosis is the median over the channels that RP projects. A flat image has none."""
        median = kurtosis(encoded.features).nanmedian()
        self.kurtoses[str(path)] = None if median.isnan() else median.item()
        return f"{role}, flat" if median.isnan() else f"{role}, kurtosis {median:.1f}", as_image(image)


def image_sheet(rows: Sequence[Sequence[Cell]]) -> Figure:
    """Each image stands under its caption in a cell `INCHES` wide, which is shaped for the last column."""
    columns = max(map(len, rows))
    height = INCHES * min(1, max(row[-1][1].height / row[-1][1].width for row in rows))
    figure = new_figure(columns * (INCHES + 0.05), len(rows) * (max(height, INCHES / 2) + 0.25))
    for down, row in enumerate(rows):
        for across, (caption, image) in enumerate(row):
            axes = figure.add_subplot(len(rows), columns, down * columns + across + 1, xticks=[], yticks=[])
            axes.imshow(image)
            axes.set_title(plain(caption), fontsize=9, pad=3)
            axes.spines[:].set_color("0.8")
    return figure
