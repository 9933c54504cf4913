"""From settings to a loaded style transfer method."""

from dataclasses import dataclass
from pathlib import Path

import torch

from sagnet_rp import hardware
from sagnet_rp.data.download import file_sha256
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.matching import adain, efdm
from sagnet_rp.settings.stylize import StylizeSettings
from sagnet_rp.stylization import weights
from sagnet_rp.stylization.adaattn import AdaAttNMethod
from sagnet_rp.stylization.encoder import Encoder
from sagnet_rp.stylization.matching_method import MatchingMethod
from sagnet_rp.stylization.method import Method
from sagnet_rp.stylization.optimising_method import OptimisingMethod
from sagnet_rp.stylization.styleid import Diffusion, StyleID
from sagnet_rp.stylization.weight_files import WeightFile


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
        _mention_doubts(settings, decoders[0], digests)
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


def _mention_doubts(settings: StylizeSettings, decoder: WeightFile, digests: dict[str, str]) -> None:
    public = {part: digest == weights.PUBLIC[part].sha256 for part, digest in digests.items()}
    if public["decoder"] and not public["encoder"]:
        notice(f"{settings.encoder} is not the public encoder. Unless it holds the same weights, pictures will be grey")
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
