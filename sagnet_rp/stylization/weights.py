"""Which weights a method runs on: the user's files, or else the public ones, downloaded and checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn

from sagnet_rp.errors import UserError
from sagnet_rp.files.cache import cache_home, download
from sagnet_rp.files.formats import FORMAT, check_format
from sagnet_rp.files.tensors import save_tensors
from sagnet_rp.models.weights import Weights
from sagnet_rp.stylization.adaattn import AdaAttN
from sagnet_rp.stylization.vgg import Decoder, Encoder, blocks_of_torchvision, from_torchvision

KINDS = {
    "0.weight": "a VGG encoder",
    "1.weight": "an AdaIN or EFDM decoder",
    "adaattn_3.f.weight": "an AdaAttN model from train-decoder",
    "objective.network.1.weight": "the checkpoint of a train-decoder run, whose decoder is decoder.pth",
    "f.weight": "AdaAttN's latest_net_adaattn_3.pth",
    "merge_conv.weight": "AdaAttN's latest_net_transformer.pth",
    "decoder_layer_1.1.weight": "AdaAttN's latest_net_decoder.pth",
    "decoder.1.weight": "the decoder of AdaAttN's video model",
    "features.2.weight": "torchvision's VGG",
    "features.3.weight": "torchvision's AlexNet",
    "Conv2d_1a_3x3.conv.weight": "an Inception network",
    "lin0.model.1.weight": "LPIPS's linear layers",
}
"""A key that gives each kind of file away."""
DECODER, RECIPE = "decoder.pth", "recipe.json"
"""Files of a `train-decoder` run."""
DTYPES = {"bf16": torch.bfloat16, "float32": torch.float32}
TIMM_VGGS = ("vgg16.tv_in1k", "vgg19.tv_in1k")
WITHOUT_PUBLIC_FILES = f"--encoder timm:{TIMM_VGGS[0]} --decoder none --steps 15"
RELEASE = "https://github.com/naoto0804/pytorch-AdaIN/releases/download/v0.0.0"
EFDM_DECODER = "https://drive.google.com/file/d/18nJHi8vHVvyRnOGgbNqkWyc61NAhRCzV/view"
ADAATTN_MODEL = "https://drive.google.com/file/d/1XvpD1eI4JeCBIaW5uwMT6ojF_qlzM_lo/view"


@dataclass(frozen=True)
class WeightFile:
    """The tensors of one file and, if `train-decoder` wrote it, the method and the encoder it was trained for."""

    path: Path
    state: dict[str, Tensor]
    method: str | None = None
    encoder: str | None = None

    @classmethod
    def read(cls, path: Path) -> "WeightFile":
        stored = Weights.read(path)
        if "format" not in stored.notes:
            return cls(path, stored.state)
        check_format(stored.notes["format"], path)
        return cls(path, stored.state, stored.notes.get("method"), stored.notes.get("encoder"))

    def load_into(self, module: nn.Module, wanted: str) -> None:
        """Load strictly. `wanted` names the module in the error, which also says what the file looks like."""
        if fault := _first_difference(self.state, module.state_dict()):
            kind = next((kind for key, kind in KINDS.items() if key in self.state), wanted)
            guess = "" if kind == wanted else f" It looks like {kind}."
            raise UserError(f"{self.path} cannot be loaded as {wanted}: {fault}.{guess}")
        module.load_state_dict(self.state, strict=True)

    def load_trunk_into(self, module: nn.Module, wanted: str) -> None:
        """Like `load_into`, but the file may also hold heads, and may lack batch norm's counters."""
        ours = module.state_dict()
        state = {key: value for key, value in ours.items() if key.endswith("num_batches_tracked")} | self.state
        heads = ("classifier.", "fc", "AuxLogits")
        trunk = {key: value for key, value in state.items() if not key.startswith(heads)}
        WeightFile(self.path, trunk).load_into(module, wanted)

    def write(self) -> None:
        state = {key: value.detach().cpu().contiguous() for key, value in self.state.items()}
        save_tensors({"format": FORMAT, "method": self.method, "encoder": self.encoder, "state": state}, self.path)


def _first_difference(found: dict[str, Tensor], expected: dict[str, Tensor]) -> str | None:
    for key, tensor in expected.items():
        if key not in found:
            return f"it has no {key}"
        if found[key].shape != tensor.shape:
            return f"its {key} is {list(found[key].shape)}, not {list(tensor.shape)}"
        if not found[key].isfinite().all():
            return f"its {key} is not finite"
    extra = next((key for key in found if key not in expected), None)
    return None if extra is None else f"it also holds {extra}"


@dataclass(frozen=True)
class PublicFile:
    url: str
    sha256: str | None
    flag: str

    def or_given(self, given: Path | None) -> Path:
        """The user's own file if there is one, and else this one, from the cache or its address."""
        if given is not None:
            return given
        try:
            return download(self.url, cache_home() / "style" / self.url.rpartition("/")[2], self.sha256)
        except UserError as error:
            advice = f"{error}, or give its path with {self.flag}"
            if self.flag in ("--encoder", "--decoder"):
                advice += f".\n`stylize` also works without this file: {WITHOUT_PUBLIC_FILES}"
            raise UserError(advice) from None


PUBLIC = {
    "encoder": PublicFile(
        f"{RELEASE}/vgg_normalised.pth", "804ca2835ecf7539f0cd2a7ac3c18ce81e6f8468969ae7117ac0c148d286bb4a", "--encoder"
    ),
    "decoder": PublicFile(
        f"{RELEASE}/decoder.pth", "379ca41d59f3a37eed3599bbbc2560c19da5c458870a5ffd3a9dd41aa88f9472", "--decoder"
    ),
    # No checksum of these two is known to us, so every score comes with the digest of the file that gave it.
    "alexnet": PublicFile("https://download.pytorch.org/models/alexnet-owt-7be5be79.pth", None, "--alexnet"),
    "inception": PublicFile(
        "https://huggingface.co/matthias-wright/art_inception/resolve/main/art_inception.pth", None, "--inception"
    ),
}


def encoder_file(given: Path | None) -> Path:
    """Return the user's file, one of timm's VGGs from its hub, or the public encoder."""
    name = str(given).removeprefix("timm:")
    if name in TIMM_VGGS:
        return _from_hub(name)
    if name != str(given):
        raise UserError(f"--encoder {given}: of timm's models only {' and '.join(TIMM_VGGS)} have the encoder's layers")
    return PUBLIC["encoder"].or_given(given)


def _from_hub(name: str) -> Path:
    try:
        return Path(hf_hub_download(f"timm/{name}", "model.safetensors"))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
        raise UserError(
            f"cannot download https://huggingface.co/timm/{name} ({type(error).__name__}). "
            "Fetch its model.safetensors elsewhere, and give its path with --encoder"
            + ("" if name == TIMM_VGGS[0] else f", or try --encoder timm:{TIMM_VGGS[0]}")
        ) from None


def load_encoder(path: Path | None, dtype: torch.dtype = torch.float32, any_scale: bool = False) -> Encoder:
    """With `any_scale` it may be torchvision's or timm's VGG, whose features no decoder or recipe expects."""
    encoder, weights = Encoder(dtype), WeightFile.read(encoder_file(path))
    if "features.2.weight" in weights.state:
        if not any_scale:
            raise UserError(
                f"{path} is torchvision's VGG, whose scales differ from vgg_normalised.pth's and suit no decoder. "
                "Stylize with it alone: --decoder none --steps 15"
            )
        encoder = Encoder(dtype, blocks_of_torchvision(weights.state))
        weights = WeightFile(weights.path, from_torchvision(weights.state))
    weights.load_into(encoder, "a VGG encoder")
    return encoder


def load_decoder(weights: WeightFile, encoder: Encoder) -> Decoder:
    decoder = Decoder(encoder.dtype)
    weights.load_into(decoder, "an AdaIN or EFDM decoder")
    check_pairing(weights, encoder)
    return decoder


def decoder_file(path: Path) -> Path:
    """The folder of a `train-decoder` run stands for its decoder."""
    return path / DECODER if path.is_dir() else path


def adaattn_files(path: Path | None) -> list[Path]:
    """The three public files in the folder `path`, or else the one file from `train-decoder`."""
    if path is None:
        raise UserError(
            f"AdaAttN's weights cannot be downloaded by a program. Get AdaAttN_model.zip from {ADAATTN_MODEL}, and "
            "give the folder of its three latest_net_*.pth files with --decoder"
        )
    parts = ("adaattn_3", "transformer", "decoder")
    public = path.is_dir() and not (path / RECIPE).exists()
    return [path / f"latest_net_{part}.pth" for part in parts] if public else [decoder_file(path)]


def load_adaattn(files: Sequence[WeightFile], encoder: Encoder) -> AdaAttN:
    network = AdaAttN(encoder.dtype)
    if len(files) == 1:
        files[0].load_into(network, "an AdaAttN model from train-decoder")
        check_pairing(files[0], encoder)
    else:
        for weights, part in zip(files, network.children(), strict=True):
            weights.load_into(part, f"AdaAttN's {weights.path.name}")
    return network


def check_pairing(weights: WeightFile, encoder: Encoder) -> None:
    """A decoder behind another encoder than its own gives grey images, and no error of its own accord."""
    if weights.encoder and weights.encoder != encoder.fingerprint():
        raise UserError(
            f"{weights.path} was trained behind another encoder (fingerprint {weights.encoder[:12]}, "
            f"and this one is {encoder.fingerprint()[:12]}). Give that one with --encoder"
        )
