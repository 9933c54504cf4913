"""From what a user names to a run's settings. It imports torch only to look at a network that no slot describes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from sagnet_rp.files.formats import FORMAT
from sagnet_rp.files.writing import write_text
from sagnet_rp.runs import migrate
from sagnet_rp.settings.composition import BackboneFacts, compose_run
from sagnet_rp.settings.frozen import check_frozen, idle_settings, refuse_idle
from sagnet_rp.settings.loading import Config, Tree, as_overrides
from sagnet_rp.settings.model import ModelSettings
from sagnet_rp.settings.pieces import Piece, read_pieces
from sagnet_rp.settings.plugins import TOKENS
from sagnet_rp.settings.train import TrainSettings

SETTING_OF = {
    "size": "data.size",
    "crop": "data.eval_crop",
    "value_range": "data.value_range",
    "view_count": "data.views",
    "symmetry": "data.symmetry",
    "zoom": "data.zoom",
}
"""The setting behind each field of a stored preprocessing."""


def run_settings(configs: Sequence[Config] = (), flags: Mapping[str, Any] | None = None) -> TrainSettings:
    """Return the settings of one run. `flags` are settings under dotted names, or nested."""
    TOKENS.clear()
    pieces = [piece for config in configs for piece in pieces_of(config)]
    settings = settings_of_pieces(pieces, flags or {})
    refuse_idle([idle_settings(pieces, as_overrides(flags or {}), settings)])
    return settings


def pieces_of(config: Config, whole: bool = False) -> list[Piece]:
    return read_pieces(config, migrate.config, whole)


def settings_of_pieces(pieces: Sequence[Piece], flags: Mapping[str, Any], name: str = "") -> TrainSettings:
    settings = compose_run(pieces, as_overrides(flags), _inspect, name)
    check_frozen(settings)
    return settings


def write_config(path: Path, tree: Tree) -> None:
    write_text(path, yaml.safe_dump({"format": FORMAT} | tree, sort_keys=False, allow_unicode=True))


def _inspect(model: ModelSettings, is_own_backbone: bool) -> BackboneFacts:
    inherited = _inherited(model.weights) if model.starts_from_file else {}
    if is_own_backbone:
        return BackboneFacts(inherited=inherited)
    from sagnet_rp.models.kinds import kind_of
    from sagnet_rp.models.open_clip_names import own_preprocessing

    usual = own_preprocessing(model.backbone) if ":" in model.backbone else {}
    return BackboneFacts(kind_of(model.backbone, model.weights == "random"), usual, inherited)


def _inherited(weights: str) -> Tree:
    """Return the preprocessing that these starting weights were trained with, as far as their file says."""
    from sagnet_rp.models.weights import described, weights_file

    known = described(weights_file(weights)).preprocessing
    inherited = {setting: known[key] for key, setting in SETTING_OF.items() if key in known}
    if "interpolation" in known:
        inherited["data.resize"] = "bilinear" if known["interpolation"] == "bilinear" else "own"
    return inherited
