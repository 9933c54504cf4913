"""`style-grid`: the paper's comparisons of RP settings, in one picture."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sagnet_rp.errors import UserError
from sagnet_rp.files.figures import save_figure
from sagnet_rp.files.progress import track
from sagnet_rp.rp import RandomProjection, kurtosis
from sagnet_rp.rp.cache import OperatorCache
from sagnet_rp.settings.rp import RPSettings
from sagnet_rp.settings.style_grid import variants
from sagnet_rp.settings.stylize import StylizeSettings
from sagnet_rp.stylization.jobs.job_plan import gather
from sagnet_rp.stylization.jobs.sheet import INCHES, Cell, picture_sheet
from sagnet_rp.stylization.method import Encoded
from sagnet_rp.stylization.pictures import as_image, refuse_to_overwrite
from sagnet_rp.stylization.stylizer import Stylizer

DEFAULT_SIZE = 288
"""Large enough for 256 groups at rate 0.2."""
MAX_ROWS = 64
SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".pdf", ".svg")


def style_grid(
    settings: StylizeSettings, comparison: str, content: Sequence[Path], style: Sequence[Path], out: Path
) -> dict[str, Any]:
    """Draw every content in every style, and give each input's kurtosis."""
    contents, styles = (list(gather(paths).values()) for paths in (content, style))
    grid = Grid(settings.model_copy(update={"size": settings.size or DEFAULT_SIZE}), comparison)
    if out.suffix.lower() not in SUFFIXES:
        raise UserError(f"{out} needs one of the suffixes {', '.join(SUFFIXES)}")
    if (count := len(contents) * len(styles) * len(grid.variants)) > MAX_ROWS:
        raise UserError(f"{len(contents)} contents and {len(styles)} styles make {count} rows; at most {MAX_ROWS} fit")
    if settings.style_weights:
        raise UserError("style-grid shows each style on its own, and takes no --style_weights")
    refuse_to_overwrite([*contents, *styles], [out])
    rows = [row for pair in track(list(product(contents, styles)), "Comparing") for row in grid.rows(*pair)]
    save_figure(picture_sheet(rows), out, dpi=round(min(settings.size or DEFAULT_SIZE, 512) / INCHES))
    return {"out": str(out), "compare": comparison, "kurtosis": grid.kurtoses}


class Grid:
    def __init__(self, settings: StylizeSettings, comparison: str) -> None:
        self.stylizer, self.variants = Stylizer(settings), variants(comparison, settings)
        self.cache = OperatorCache((settings.rp or RPSettings()).cache_gb * 1e9)  # one bound for all the variants
        self.kurtoses: dict[str, float | None] = {}

    @torch.no_grad()
    def rows(self, content_path: Path, style_path: Path) -> list[list[Cell]]:
        stylizer = self.stylizer
        picture, styles = stylizer.read_content(content_path), stylizer.styles(style_path)
        blend = stylizer.encode_styles(styles, picture)
        content = stylizer.loaded.method.content(picture.to(stylizer.loaded.device))
        inputs = [
            self._input_cell("content", content_path, picture, content),
            self._input_cell("style", style_path, styles.pictures[0], blend[0][0]),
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

    def _input_cell(self, role: str, path: Path, picture: Tensor, encoded: Encoded) -> Cell:
        """The kurtosis is the median over the channels that RP projects. A flat picture has none."""
        median = kurtosis(encoded.features).nanmedian()
        self.kurtoses[str(path)] = None if median.isnan() else median.item()
        return f"{role}, flat" if median.isnan() else f"{role}, kurtosis {median:.1f}", as_image(picture)
