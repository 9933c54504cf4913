"""From what a user names to a run's settings. It imports torch only to read the weights that a run starts from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from sagnet_rp.files.formats import FORMAT
from sagnet_rp.files.writing import write_text
from sagnet_rp.runs import migrate
from sagnet_rp.settings.loading import Config, Tree, as_overrides
from sagnet_rp.settings.plugins import TOKENS
from sagnet_rp.settings.slots import Piece, compose, read_pieces
from sagnet_rp.settings.train import TrainSettings


def run_settings(configs: Sequence[Config] = (), flags: Mapping[str, Any] | None = None) -> TrainSettings:
    """`flags` are settings under dotted names, or nested."""
    TOKENS.clear()
    return settings_of_pieces([piece for config in configs for piece in pieces_of(config)], flags or {})


def pieces_of(config: Config, whole: bool = False) -> list[Piece]:
    return read_pieces(config, migrate.config, whole)


def settings_of_pieces(pieces: Sequence[Piece], flags: Mapping[str, Any], name: str = "") -> TrainSettings:
    return compose(pieces, as_overrides(flags), _inherited, name)


def _inherited(weights: str) -> Tree:
    """Starting weights keep the preprocessing that they were trained with."""
    if weights in ("pretrained", "random"):
        return {}
    from sagnet_rp.models.weights import described, weights_file

    known = described(weights_file(weights)).preprocessing
    names = {"size": "data.size", "crop": "data.eval_crop", "value_range": "data.value_range"}
    names |= {"view_count": "data.views", "symmetry": "data.symmetry", "zoom": "data.zoom"}
    inherited = {name: known[key] for key, name in names.items() if key in known}
    if "interpolation" in known:
        inherited["data.resize"] = "bilinear" if known["interpolation"] == "bilinear" else "own"
    return inherited


def write_config(path: Path, tree: Tree) -> None:
    write_text(path, yaml.safe_dump({"format": FORMAT} | tree, sort_keys=False, allow_unicode=True))
