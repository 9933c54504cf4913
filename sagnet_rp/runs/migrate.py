"""The only file that knows format 1, which releases 6a98fcb and 5b84287 wrote. Settings migrate without torch."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sagnet_rp.errors import UserError
from sagnet_rp.files.formats import EXPORTED, FORMAT, RECORD, SELECTED, read_json
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.settings.loading import ConfigFile, Tree, flatten, merge, validate
from sagnet_rp.settings.names import is_true, plain_name_of
from sagnet_rp.settings.slots import is_stored
from sagnet_rp.settings.train import TrainSettings

if TYPE_CHECKING:
    from sagnet_rp.datasets.dataset import Dataset
    from sagnet_rp.runs.provenance import Provenance

DEFAULTS = {"data.resize": "bilinear", "data.augment.flip": 0.5, "model.lora.probe_first": False}
"""Those of format 1 that have changed since. Add a default here before changing it."""
CHECKPOINT: Tree = {"precision": "float32"}
FIRST_LAYERS = "7533d07225b2e73244a9b8b4d66afb27ac795cf20b7beea8b18d4429bee62026"
"""6a98fcb knew its shipped layers by the hash of their file."""
BEFORE_DROPOUT = ("coral", "mmd", "rsc", "fishr", "dann", "cdann")
"""In version 1 these took the features before dropout. Without dropout they were what version 2 is."""


def _settings(stored: Tree, source: object) -> TrainSettings:
    """6a98fcb, which had no `data.broken`, never cropped from the squashed image. Both could misname a run."""
    settings = validate(TrainSettings, merge(merge({}, DEFAULTS), stored, TrainSettings), source)
    data, is_first = settings.data, "data.broken" not in flatten(stored)
    changes: Tree = {}
    if data.eval_crop is None and (is_first or (data.split == "domainbed" and data.augment.crop_scale == (0.7, 1))):
        changes["data"] = data.model_copy(update={"augment": data.augment.model_copy(update={"crop_ratio_of": "file"})})
    if settings.method == "custom" or not is_true(settings.method, settings):
        changes["method"] = plain_name_of(settings)
    return settings.model_copy(update=changes)


def _inputs(stored: Mapping[str, str], settings: TrainSettings) -> dict[str, str]:
    inputs = {name: "version 1" if digest == FIRST_LAYERS else digest for name, digest in stored.items()}
    if settings.algorithm.class_name in BEFORE_DROPOUT and not _drops_features(settings):
        inputs["algorithm"] = "version 2"
    return inputs | ({"average": "version 1"} if settings.average.kind == "swad" else {})


def _drops_features(settings: TrainSettings) -> bool:
    return settings.model.dropout > 0 and settings.model.tuning != "probe"


def config(file: ConfigFile) -> ConfigFile:
    return replace(file, own=_settings(file.own, file.name).tree()) if file.format == 1 and is_stored(file) else file


def record(path: Path, code: Mapping[str, list[Path]] | None = None) -> tuple[TrainSettings, dict[str, str]]:
    """The settings and the inputs in a `run.json`.

    Format 1 hashed a user's class in another way, so its hash is waived where no file of its `code` is newer.
    """
    stored = read_json(path)
    if stored["format"] != 1:
        return validate(TrainSettings, stored["settings"], path), stored["inputs"]
    settings = _settings(stored["settings"], path)
    inputs = _inputs(stored["inputs"], settings)
    for name, files in (code or {}).items():
        if files and all(file.stat().st_mtime <= path.stat().st_mtime for file in files):
            inputs.pop(name, None)
    return settings, inputs


def result(stored: Tree, source: object) -> Tree:
    if stored["format"] != 1 or not all(isinstance(stored.get(key), dict) for key in ("settings", "inputs")):
        return stored
    settings = _settings(stored["settings"], source)
    inputs = _inputs(stored["inputs"], settings)
    if not settings.algorithm.class_name.isidentifier() and _drops_features(settings):
        inputs["algorithm"] = f"old {inputs.get('algorithm')}"  # a user's loss may have read the features too
    role = "after adapting" if stored.get("adaptation") else "held out"
    renamed = {"method": settings.method} if stored.get("method") == stored["settings"].get("method") else {}
    changes = {"settings": settings.protocol(), "inputs": inputs, "format": FORMAT}
    return stored | renamed | changes | {"target_roles": dict.fromkeys(stored.get("target_accuracy") or (), role)}


def auto_hashes(stored: Tree) -> Tree:
    """Those of format 1 depended on that time's defaults. The winner's own run is checked in their place."""
    return {key: value for key, value in stored["request"].items() if ": " in key and stored["format"] != 1}


def clear_export(folder: Path) -> None:
    """5b84287 put a `split.json` in its exports, with hashes of names that can be guessed."""
    with suppress(UserError, OSError):
        if {"train", "val"} <= read_json(folder / "split.json").keys():
            (folder / "split.json").unlink()


def dataset_of(run: Path, data: DataSettings | None) -> "Dataset | None":
    """The dataset that a run had, if it is still where it was, or where `data` says."""
    from sagnet_rp.datasets.benchmarks import is_at_hand, read_dataset

    settings, inputs = record(run / RECORD)
    for root in dict.fromkeys([settings.data.root, *filter(None, [data.earlier, data.root] if data else [])]):
        with suppress(UserError, OSError):
            then = settings.data.model_copy(update={"root": root})
            if is_at_hand(then) and (dataset := read_dataset(then)).fingerprint == inputs["data"]:
                return dataset
    return None


def contents(run: Path, data: DataSettings) -> str | None:
    """The hash of a run's images, which 6a98fcb did not store."""
    stored = record(run / RECORD)[1].get("pictures")
    return dataset.contents if not stored and (dataset := dataset_of(run, data)) else stored


def provenance(model: Path, data: DataSettings | None) -> "Provenance":
    """From the files beside a model: 5b84287's `split.json` and `adapted.json`, the result, and the parents."""
    from sagnet_rp.datasets.splits import make_split
    from sagnet_rp.runs.provenance import UNKNOWN, Provenance, SeenImage, images_of

    run = model.absolute().parent
    if model.match(SELECTED) or (run.name == "export" and (run.parent / RECORD).is_file()):
        run = run.parent
    sides, adapted, ended = (
        read_json(file) if (file := run / f"{name}.json").is_file() else {} for name in ("split", "adapted", "result")
    )
    adaptation = ended.get("adaptation") or {}
    images = dict.fromkeys(adapted.get("pictures", [UNKNOWN] if adaptation else []), SeenImage("unlabelled"))
    images |= {content: SeenImage("val", "", group) for _, content, group in sides.get("val", ())}
    images |= dict.fromkeys(adaptation.get("labelled", ()), SeenImage("labelled"))
    images |= {content: SeenImage("train", "", group) for _, content, group in sides.get("train", ())}
    found = Provenance(images, frozenset(ended.get("sources", ())), complete=bool(sides))
    if not (run / RECORD).is_file():
        return found
    settings, inputs = record(run / RECORD)
    if not sides and (dataset := dataset_of(run, data)):
        split = make_split(dataset, settings.data).only("train", "val")
        found = replace(found, complete=True) | Provenance.of(split, images_of(split, settings.data))
    for parent in _parents(settings, inputs, "+".join(ended.get("targets") or settings.data.target)):
        found |= provenance(parent, data) if parent else Provenance(complete=False)
    return found


def _parents(settings: TrainSettings, inputs: Mapping[str, str], target: str) -> Iterator[Path | None]:
    """The models that a run started from and was taught by. None is a teacher that is gone."""
    from sagnet_rp.files.cache import content_hashes

    teacher = settings.adaptation.teacher if settings.adaptation else None
    for name, given in {"weights": settings.model.weights, "adaptation.teacher": teacher}.items():
        if given and name in inputs:
            place = Path(given.replace("{target}", target)).expanduser()
            files = [place / SELECTED, place / EXPORTED, place]
            found = dict(zip(content_hashes(files), files, strict=True)).get(inputs[name])
            is_ours = found and (found.match(SELECTED) or found.with_name("split.json").is_file())
            if is_ours or name != "weights":
                yield found
