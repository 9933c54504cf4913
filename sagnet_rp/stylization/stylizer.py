"""Style transfer from Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.rp import RandomProjection
from sagnet_rp.settings.loading import validate
from sagnet_rp.settings.stylize import StylizeSettings
from sagnet_rp.stylization.colour import recolour
from sagnet_rp.stylization.jobs.folder_job import JobReport, run_job
from sagnet_rp.stylization.loading import LoadedMethod, load_method
from sagnet_rp.stylization.method import Blend, Encoded
from sagnet_rp.stylization.pictures import Picture, as_image, load_picture

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]

SLOW_MATRIX_BYTES = 2e8
"""On a CPU, the released presets then take tens of times as long as the networks."""


@dataclass
class Styles:
    """One style, or several to blend, which `Stylizer` encodes once however many contents they serve."""

    pictures: list[Tensor]
    weights: list[float]
    encoded: list[Encoded] | None = None


class Stylizer:
    """Stylizes pictures. The keywords are the settings of `sagnet-rp stylize`.

    stylizer = Stylizer(method="adain", rp="fast")
    stylizer("photo.jpg", "wave.jpg").save("stylized.jpg")
    stylizer.run("photos", "paintings", "stylized", random_style=True)
    """

    def __init__(self, settings: StylizeSettings | None = None, **options: Any) -> None:
        if settings and options:
            raise UserError(f"give Stylizer settings or keywords, not both; got {', '.join(options)} too")
        self.settings = settings or validate(StylizeSettings, options)
        self.rp = RandomProjection(self.settings.rp, self.settings.seed).eval() if self.settings.rp else None
        self._said: set[str] = set()

    @cached_property
    def loaded(self) -> LoadedMethod:
        """The weights, which are read or downloaded on first use."""
        return load_method(self.settings)

    def __call__(self, content: Picture, style: Picture | Sequence[Picture] | Styles) -> Image.Image:
        """`content` in a style, or in a blend of several. Each is a path or a PIL image."""
        return self.stylize(content, style if isinstance(style, Styles) else self.styles(style))[0]

    def run(
        self,
        content: Paths,
        style: Paths,
        out: str | PathLike[str],
        random_style: bool = False,
        overwrite: bool = False,
    ) -> JobReport:
        """Stylize files or folders into `out`, as the command does."""
        return run_job(self, _paths(content), _paths(style), Path(out), random_style, overwrite)

    def styles(self, style: Picture | Sequence[Picture]) -> Styles:
        """Read a style, or several to blend, for use with many contents."""
        sources = _listed(style)
        weights = self.settings.style_weights or [1.0] * len(sources)
        if not sources or len(weights) != len(sources):
            raise UserError(f"there are {len(sources)} styles and {len(weights)} style_weights")
        shares = [weight / sum(weights) for weight in weights]
        used = [(self.read_style(source), share) for source, share in zip(sources, shares, strict=True) if share]
        return Styles([picture for picture, _ in used], [share for _, share in used])

    def read_content(self, source: Picture) -> Tensor:
        return load_picture(source, self.settings.size, self.settings.pixel_limit)

    def read_style(self, source: Picture) -> Tensor:
        settings = self.settings
        return load_picture(source, settings.style_size or settings.size, settings.pixel_limit, "--style_size")

    @torch.inference_mode(False)  # the caller's would leave `steps` without gradients
    @torch.no_grad()
    def stylize(self, content: Picture, styles: Styles) -> tuple[Image.Image, str]:
        """The picture, and the name of the RP preset that made it."""
        picture = self.read_content(content)
        blend = self.encode_styles(styles, picture)
        encoded = self.loaded.method.content(picture.to(self.loaded.device))
        del picture
        rp = self._rp_for(encoded, blend)
        return self.render(encoded, blend, rp), rp.settings.preset if rp else "none"

    @torch.no_grad()
    def encode_styles(self, styles: Styles, content: Tensor) -> Blend:
        """Styles that take on each content's colours are the only ones encoded anew."""
        method, device = self.loaded.method, self.loaded.device
        if self.settings.preserve_color:
            encoded = [method.style(recolour(picture, content).to(device)) for picture in styles.pictures]
        else:
            encoded = styles.encoded = styles.encoded or [method.style(style.to(device)) for style in styles.pictures]
        return list(zip(encoded, styles.weights, strict=True))

    @torch.no_grad()
    def render(self, content: Encoded, blend: Blend, rp: RandomProjection | None) -> Image.Image:
        return as_image(self.loaded.method.render(content, blend, rp, self.settings.strength))

    def _rp_for(self, content: Encoded, blend: Blend) -> RandomProjection | None:
        """The RP of the settings, unless it is only the default and its matrix would not fit."""
        attends = self.settings.method == "adaattn"  # which projects no style, and cannot take `fast`
        projected = [content] if attends else [content, *(style for style, _ in blend)]
        size = max(encoded.features.shape[2:].numel() for encoded in projected)
        if self.rp is None or not self.settings.rp_may_yield:
            return self.rp
        preset, matrix = self.rp.settings.preset, self.rp.settings.matrix_bytes(size)
        if not self.rp.settings.fits(size):
            instead = f"using --rp {'none' if attends else 'fast'} wherever it does not fit"
            self._say_once("too large", f"The matrix of --rp {preset} would take {matrix / 1e9:.3g} GB: {instead}")
            return None if attends else RandomProjection.preset("fast", self.settings.seed).eval()
        if self.settings.method in ("adain", "efdm") and content.features.is_cpu and matrix > SLOW_MATRIX_BYTES:
            self._say_once("slow", f"At this size the default --rp {preset} can take minutes; --rp fast takes seconds")
        return self.rp

    def _say_once(self, subject: str, text: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            notice(text)


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | PathLike | Image.Image) else list(given)


def _paths(given: Paths) -> list[Path]:
    return [Path(path) for path in _listed(given)]
