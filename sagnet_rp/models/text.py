"""A classifier made of class names, by the text tower of a CLIP model."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sagnet_rp.datasets.dataset import plain_name
from sagnet_rp.errors import UserError, first_few, first_line
from sagnet_rp.files.cache import file_sha256
from sagnet_rp.models.backbones import pretrained_config
from sagnet_rp.models.features import FeatureStore
from sagnet_rp.models.open_clip_names import open_clip, with_own_activation
from sagnet_rp.models.probe import SCALE, Anchor
from sagnet_rp.settings.model import ModelSettings, TextSettings


def sentences(settings: TextSettings, classes: Sequence[str]) -> list[list[str]]:
    """Each class's prompts. A class without a plainer name has spaces for its underscores."""
    names = {plain_name(name): plain for name, plain in settings.names.items()}
    if unknown := sorted(names.keys() - {*classes}):
        raise UserError(f"model.text.names: no class {unknown[0]!r}; choose from {first_few(classes, 20)}")
    plain = [names.get(name, name.replace("_", " ")) for name in classes]
    return [[prompt.replace("{}", name) for prompt in settings.prompts] for name in plain]


def check_text_tower(settings: ModelSettings) -> None:
    """Refuse, before any download, a tower whose class names cannot become a linear classifier."""
    if settings.text.enabled and (settings.text.tower or settings.backbone).startswith("RN"):
        raise UserError(
            f"model.text: the projection of {settings.backbone} has a bias, so its class names give no linear "
            "classifier. Set --model.text.enabled false, or choose a ViT"
        )


def text_anchor(settings: ModelSettings, classes: Sequence[str], width: int, cache: bool = True) -> Anchor:
    """For a backbone with `width` features. What the tower gives is cached, so a further run never loads it."""
    tower = _Tower(settings.backbone, settings.text.tower)
    prompts = [sentence for own in sentences(settings.text, classes) for sentence in own]
    hashes = [hashlib.sha256(sentence.encode(errors="surrogateescape")).hexdigest() for sentence in prompts]
    sentence_of = dict(zip(hashes, prompts, strict=True))
    embedded = FeatureStore({"text": tower.identity}, cache).fetch(
        hashes, lambda missing: tower.embed([sentence_of[key] for key in missing]), "Embedding the class names"
    )
    store = FeatureStore({"projection": tower.identity}, cache)
    projection = store.fetch(["00"], lambda _: tower.projection(embedded.shape[1])[None], "Reading the projection")[0]
    projection = projection.view(embedded.shape[1], -1)
    if projection.shape[1] != width:
        raise UserError(
            f"model.text.tower: it compares text with {projection.shape[1]} image features, "
            f"and {settings.backbone} gives {width}"
        )
    directions = normalize(normalize(embedded).unflatten(0, (len(classes), -1)).mean(1))
    return Anchor(SCALE * directions, torch.zeros(len(classes)), projection)


class _Tower:
    def __init__(self, backbone: str, given: str | None) -> None:
        self.backbone = backbone
        self.given = given = given or (backbone if ":" in backbone else None)
        self.repository = pretrained_config(backbone).get("hf_hub_id")
        name, _, weights = (given or "").partition(":")
        file = Path(weights).expanduser()
        self.identity = f"{name}:{file_sha256(file)}" if file.is_file() else given or self.repository or backbone

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        library = open_clip()
        name, _, weights = (self.given or self._own(library)).partition(":")
        if not weights or name not in library.list_models():
            raise UserError(
                f"model.text.tower: {self.given!r} is not MODEL:TAG or MODEL:FILE, such as ViT-B-32-quickgelu:openai"
            )
        name = with_own_activation(name, weights)
        try:
            with torch.random.fork_rng(devices=[]):
                model = library.create_model(name, str(Path(weights).expanduser()), weights_only=True)
            return model.eval(), _siglip2_tokenizer(name) if "SigLIP2" in name else library.get_tokenizer(name)
        except Exception as error:  # the hub's client, the file's format and open_clip each have their own
            raise UserError(
                f"model.text.tower: {name}:{weights} cannot be had ({first_line(error)}).\n"
                f"Give a local file with --model.text.tower {name}:FILE"
            ) from None

    def _own(self, library: Any) -> str:
        """The model of open_clip that shares the backbone's repository on the hub."""
        for name, tag in library.list_pretrained():
            source = library.get_pretrained_cfg(name, tag)
            same_activation = source.get("quick_gelu", False) == name.endswith("quickgelu")
            if same_activation and source.get("hf_hub", "").rstrip("/") == self.repository:
                return f"{name}:{tag}"
        raise UserError(
            f"model.text: no text tower is known for {self.backbone}. Name one with --model.text.tower MODEL:TAG, "
            "or set --model.text.enabled false"
        )

    @torch.no_grad()
    def embed(self, prompts: list[str]) -> Tensor:
        model, tokenizer = self._loaded
        return model.encode_text(tokenizer(prompts)).float()

    def projection(self, size: int) -> Tensor:
        """From the image tower's pooled features to the shared space. SigLIP's are in that space already."""
        state = self._loaded[0].visual.state_dict()
        if "proj" in state:
            return state["proj"].T.float()
        return state.get("head.proj.weight", state.get("trunk.head.weight", torch.eye(size))).float()


def _siglip2_tokenizer(name: str) -> Callable[[list[str]], Tensor]:
    """open_clip's own asks the hub for a `config.json` that these repositories lack."""
    from huggingface_hub import hf_hub_download
    from open_clip.tokenizer import canonicalize_text
    from tokenizers import Tokenizer

    config = open_clip().get_model_config(name)["text_cfg"]
    tokenizer = Tokenizer.from_file(hf_hub_download(config["hf_tokenizer_name"], "tokenizer.json"))
    tokenizer.enable_truncation(config["context_length"])
    tokenizer.enable_padding(pad_id=0, length=config["context_length"])
    return lambda texts: torch.tensor([tokenizer.encode(canonicalize_text(text)).ids for text in texts])
