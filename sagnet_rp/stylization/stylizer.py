"""Style transfer from Python: from settings to a loaded method, and its use on images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from sagnet_rp import hardware
from sagnet_rp.errors import UserError
from sagnet_rp.files.cache import file_sha256
from sagnet_rp.files.progress import notice
from sagnet_rp.matching import adain, efdm
from sagnet_rp.rp import RandomProjection
from sagnet_rp.settings.loading import validate
from sagnet_rp.settings.style import StylizeSettings
from sagnet_rp.stylization import weights
from sagnet_rp.stylization.adaattn import AdaAttNMethod
from sagnet_rp.stylization.folder_job import JobReport, run_job
from sagnet_rp.stylization.images import AnyImage, as_image, load_image, recolour
from sagnet_rp.stylization.method import Blend, Encoded, MatchingMethod, Method
from sagnet_rp.stylization.optimising import OptimisingMethod
from sagnet_rp.stylization.styleid import Diffusion, StyleID
from sagnet_rp.stylization.vgg import Encoder
from sagnet_rp.stylization.weights import WeightFile

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]


@dataclass(frozen=True)
class LoadedMethod:
    method: Method
    device: torch.device
    weights: dict[str, str]
    """What it runs on: the SHA-256 of each file, or Stable Diffusion's name."""


def load_method(settings: StylizeSettings) -> LoadedMethod:
    device = hardware.pick_device(settings.device)
    precision = hardware.pick_precision(settings.precision, device)
    if settings.method == "styleid":
        name = settings.styleid.model
        return LoadedMethod(StyleID(load_diffusion(name, device), settings.styleid, precision), device, {"model": name})

    decoders = [WeightFile.read(path) for path in _decoder_paths(settings)]
    encoder_path = weights.encoder_file(settings.encoder)
    encoder = weights.load_encoder(encoder_path, weights.DTYPES[precision], any_scale=not decoders).to(device)
    method = _method(settings, encoder, decoders, device)
    digests = {"encoder": file_sha256(encoder_path), "decoder": "+".join(file_sha256(file.path) for file in decoders)}
    if decoders:
        _warn_of_mismatch(settings, decoders[0], digests)
    return LoadedMethod(method, device, digests)


def _method(settings: StylizeSettings, encoder: Encoder, decoders: list[WeightFile], device: torch.device) -> Method:
    if settings.method == "adaattn":
        return AdaAttNMethod(encoder, weights.load_adaattn(decoders, encoder).to(device), settings.seed)
    matcher = adain if settings.method == "adain" else efdm
    decoder = weights.load_decoder(decoders[0], encoder).to(device) if decoders else None
    if decoder and not settings.steps:
        return MatchingMethod(encoder, decoder, matcher)
    return OptimisingMethod(encoder, decoder, matcher, settings.steps, settings.seed)


def _decoder_paths(settings: StylizeSettings) -> list[Path]:
    if settings.steps and settings.decoder is None:
        return []
    if settings.method == "adaattn":
        return weights.adaattn_files(settings.decoder)
    return [weights.decoder_file(weights.PUBLIC["decoder"].or_given(settings.decoder))]


def _warn_of_mismatch(settings: StylizeSettings, decoder: WeightFile, digests: dict[str, str]) -> None:
    public = {part: digest == weights.PUBLIC[part].sha256 for part, digest in digests.items()}
    if public["decoder"] and not public["encoder"]:
        notice(f"{settings.encoder} is not the public encoder. Unless it holds the same weights, images will be grey")
    if public["decoder"] and settings.method == "efdm":
        notice(f"Using AdaIN's decoder. EFDM's own is at {weights.EFDM_DECODER}: give it with --decoder")
    elif decoder.method not in (None, settings.method):
        notice(f"{decoder.path} was trained for {decoder.method}, and is used for {settings.method}")


def load_diffusion(name: str, device: torch.device) -> Diffusion:
    """Stable Diffusion from a hub name or a folder, without the parts that StyleID does not use."""
    try:
        from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
        from transformers import CLIPTextModel, CLIPTokenizer
    except ImportError:
        raise UserError('StyleID needs diffusers: pip install "sagnet-rp[styleid]"') from None
    source = str(Path(name).expanduser())
    try:
        scheduler = DDIMScheduler.from_pretrained(source, subfolder="scheduler")
        unet = UNet2DConditionModel.from_pretrained(source, subfolder="unet")
        vae = AutoencoderKL.from_pretrained(source, subfolder="vae")
        tokenizer = CLIPTokenizer.from_pretrained(source, subfolder="tokenizer")
        text_encoder = CLIPTextModel.from_pretrained(source, subfolder="text_encoder", dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise UserError(
            f"cannot load Stable Diffusion from {name}: {str(error).splitlines()[0]}\n"
            "Give a hub name or a folder in the diffusers layout with --styleid.model"
        ) from None
    if unet.config.addition_embed_type or unet.config.in_channels != vae.config.latent_channels:
        raise UserError(f"{name} is an XL, depth or inpainting model; StyleID takes Stable Diffusion 1.x or 2.x")
    with torch.no_grad():
        tokens = tokenizer("", padding="max_length", return_tensors="pt").input_ids
        prompt = text_encoder(tokens).last_hidden_state
    return Diffusion(unet.to(device), vae.to(device), scheduler, prompt.to(device))


@dataclass
class Styles:
    """One style, or several to blend, which `Stylizer` encodes once however many contents they serve."""

    images: list[Tensor]
    weights: list[float]
    encoded: list[Encoded] | None = None


class Stylizer:
    """Stylizes images. The keywords are the settings of `sagnet-rp stylize`.

    stylizer = Stylizer(method="adain", rp="fast")
    stylizer("photo.jpg", "wave.jpg").save("stylized.jpg")
    stylizer.run("photos", "paintings", "stylized", random_style=True)
    """

    def __init__(self, settings: StylizeSettings | None = None, **options: Any) -> None:
        if settings and options:
            raise UserError(f"give Stylizer settings or keywords, not both; got {', '.join(options)} too")
        self.settings = settings or validate(StylizeSettings, options)
        self.rp = RandomProjection(self.settings.rp, self.settings.seed).eval() if self.settings.rp else None
        self._told_of_size = False

    @cached_property
    def loaded(self) -> LoadedMethod:
        """The weights, which are read or downloaded on first use."""
        return load_method(self.settings)

    def __call__(self, content: AnyImage, style: AnyImage | Sequence[AnyImage] | Styles) -> Image.Image:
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

    def styles(self, style: AnyImage | Sequence[AnyImage]) -> Styles:
        """Read a style, or several to blend, for use with many contents."""
        sources = _listed(style)
        weights = self.settings.style_weights or [1.0] * len(sources)
        if not sources or len(weights) != len(sources):
            raise UserError(f"there are {len(sources)} styles and {len(weights)} style_weights")
        shares = [weight / sum(weights) for weight in weights]
        used = [(self.read_style(source), share) for source, share in zip(sources, shares, strict=True) if share]
        return Styles([image for image, _ in used], [share for _, share in used])

    def read_content(self, source: AnyImage) -> Tensor:
        return load_image(source, self.settings.size, self.settings.pixel_limit)

    def read_style(self, source: AnyImage) -> Tensor:
        settings = self.settings
        return load_image(source, settings.style_size or settings.size, settings.pixel_limit, "--style_size")

    @torch.inference_mode(False)  # the caller's would leave `steps` without gradients
    @torch.no_grad()
    def stylize(self, content: AnyImage, styles: Styles) -> tuple[Image.Image, str]:
        """The image, and the name of the RP preset that made it."""
        image = self.read_content(content)
        blend = self.encode_styles(styles, image)
        encoded = self.loaded.method.content(image.to(self.loaded.device))
        del image
        rp = self._rp_for(encoded)
        return self.render(encoded, blend, rp), rp.settings.preset if rp else "none"

    @torch.no_grad()
    def encode_styles(self, styles: Styles, content: Tensor) -> Blend:
        """Styles that take on each content's colours are the only ones encoded anew."""
        method, device = self.loaded.method, self.loaded.device
        if self.settings.preserve_color:
            encoded = [method.style(recolour(image, content).to(device)) for image in styles.images]
        else:
            encoded = styles.encoded = styles.encoded or [method.style(style.to(device)) for style in styles.images]
        return list(zip(encoded, styles.weights, strict=True))

    @torch.no_grad()
    def render(self, content: Encoded, blend: Blend, rp: RandomProjection | None) -> Image.Image:
        return as_image(self.loaded.method.render(content, blend, rp, self.settings.strength))

    def _rp_for(self, content: Encoded) -> RandomProjection | None:
        """Return the RP of the settings, or None where it is only the default and its matrix would not fit."""
        size = content.features.shape[2:].numel()
        if self.rp is None or not self.settings.rp_may_yield or self.rp.settings.fits(size):
            return self.rp
        if not self._told_of_size:
            self._told_of_size = True
            preset, gigabytes = self.rp.settings.preset, self.rp.settings.matrix_bytes(size) / 1e9
            notice(
                f"The matrix of --rp {preset} would take {gigabytes:.3g} GB: using --rp none wherever it does not fit"
            )
        return None


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | PathLike | Image.Image) else list(given)


def _paths(given: Paths) -> list[Path]:
    return [Path(path) for path in _listed(given)]
