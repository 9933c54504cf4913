"""The only file that knows an older format. Settings migrate without torch.

Releases 6a98fcb and 5b84287 (0.1.0) wrote format 1, and 2a80aeb (0.2.0) wrote format 2.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sagnet_rp.errors import UserError
from sagnet_rp.files.formats import EXPORTED, FORMAT, RECORD, SELECTED, read_json
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.settings.loading import ConfigFile, Tree, flatten, merge, validate
from sagnet_rp.settings.names import describes, has_strong_augment, plain_name_of
from sagnet_rp.settings.pieces import is_stored
from sagnet_rp.settings.train import TrainSettings

if TYPE_CHECKING:
    from sagnet_rp.datasets.dataset import Dataset
    from sagnet_rp.models.statistics import ClassStatistics
    from sagnet_rp.runs.provenance import Provenance, SeenImage

DEFAULTS = {"data.resize": "bilinear", "data.augment.flip": 0.5, "model.lora.probe_first": False}
"""Those of format 1 that have changed since. Add a default here before changing it."""
CHECKPOINT: Tree = {"precision": "float32", "statistics": None, "unadapted": None}
"""The keys that older checkpoints lack."""
FEATURES = "checkpoints/features.ckpt"
"""In format 2, a probe kept the features of its sources here."""
PROBE_VIEWS = "model.probe.views"
OLD_CANDIDATES = [
    ["custom_clip", "clip_unnamed", "custom_dinov2", "custom_lora"],
    [
        *("custom_clip", "clip_unnamed", "custom_dinov2", "custom_siglip2", "siglip2_unnamed"),
        *("dinov2_views", "small_cnn", "custom_lora"),
    ],
]
IGNORED_THE_TARGET = ("coral", "mmd", "dann")
"""Before format 3, these took no notice of a target's images."""
FIRST_LAYERS = "7533d07225b2e73244a9b8b4d66afb27ac795cf20b7beea8b18d4429bee62026"
"""6a98fcb knew its shipped layers by the hash of their file."""
BEFORE_DROPOUT = ("coral", "mmd", "rsc", "fishr", "dann", "cdann")
"""In version 1 these took the features before dropout. Without dropout they were what version 2 is."""


def _settings(stored: Tree, version: int, source: object) -> TrainSettings:
    """Return the settings of an older format as today's, under a name that describes them."""
    tree = merge(merge({}, DEFAULTS if version == 1 else {}), stored, TrainSettings)
    probe = dict(tree.get("model", {}).get("probe", {}))
    views = int(probe.pop("views", 0))
    settings = validate(TrainSettings, tree | {"model": tree.get("model", {}) | {"probe": probe}}, source)

    data, augment = settings.data, {}
    if version == 1 and data.eval_crop is None:
        is_first_release = "data.broken" not in flatten(stored)  # which never cropped from the squashed image
        if is_first_release or (data.split == "domainbed" and data.augment.crop_scale == (0.7, 1)):
            augment["crop_ratio_of"] = "file"
    was_ignored = settings.model.is_frozen and not views and has_strong_augment(settings)
    changes = augment | ({"solarize": 0, "invert": 0, "posterize": 0} if was_ignored else {})
    data = data.model_copy(update={"augment": data.augment.model_copy(update=changes)})
    settings = settings.model_copy(update={"data": data})

    method = settings.method
    if settings.model.is_frozen and not views:
        method = method.replace("+strong_augment", "")
    if version == 1 and (method == "custom" or not describes(method, settings)):
        method = plain_name_of(settings)
    return settings.model_copy(update={"method": method})


def _inputs(stored: Tree, settings: TrainSettings) -> dict[str, str]:
    """Return the inputs of an older record or result, marked wherever the same settings do something else today."""
    inputs = dict(stored["inputs"])
    algorithm = settings.algorithm.class_name
    if views := flatten(stored["settings"]).get(PROBE_VIEWS):
        inputs[PROBE_VIEWS] = str(views)
    if settings.adaptation and algorithm in IGNORED_THE_TARGET:
        inputs["algorithm.target"] = "ignored"
    if stored["format"] == 1:
        inputs |= {name: "version 1" for name, digest in inputs.items() if digest == FIRST_LAYERS}
        if algorithm in BEFORE_DROPOUT and not _drops_features(settings):
            inputs["algorithm"] = "version 2"
        if settings.average.kind == "swad":
            inputs["average"] = "version 1"
    return inputs


def _drops_features(settings: TrainSettings) -> bool:
    return settings.model.dropout > 0 and settings.model.tuning != "probe"


def config(file: ConfigFile) -> ConfigFile:
    """Return a config that a run stored, in today's format. Augmented views of a probe cannot be trained again."""
    if not file.format or file.format == FORMAT:
        return file
    own = flatten(file.own)
    if str(own.pop(PROBE_VIEWS, 0)) != "0":
        return file
    if is_stored(file):
        return replace(file, own=_settings(file.own, file.format, file.name).tree())
    return replace(file, own=own)


def record(path: Path, code: Mapping[str, list[Path]] | None = None) -> tuple[TrainSettings, dict[str, str]]:
    """Return the settings and the inputs in a `run.json`.

    Format 1 hashed a user's class in another way, so its hash is waived where no file of its `code` is newer.
    """
    stored = read_json(path)
    if stored["format"] == FORMAT:
        return validate(TrainSettings, stored["settings"], path), stored["inputs"]
    settings = _settings(stored["settings"], stored["format"], path)
    inputs = _inputs(stored, settings)
    for name, files in (code or {}).items():
        if stored["format"] == 1 and files and all(file.stat().st_mtime <= path.stat().st_mtime for file in files):
            inputs.pop(name, None)
    return settings, inputs


def result(stored: Tree, source: object) -> Tree:
    """Return the content of a `result.json` in today's format."""
    is_whole = all(isinstance(stored.get(key), dict) for key in ("settings", "inputs"))
    if stored["format"] == FORMAT or not is_whole:
        return stored
    settings = _settings(stored["settings"], stored["format"], source)
    changes = {"settings": settings.protocol(), "inputs": _inputs(stored, settings), "format": FORMAT}
    if stored.get("method") == stored["settings"].get("method"):
        changes["method"] = settings.method
    if stored["format"] == 1:
        role = "after adapting" if stored.get("adaptation") else "held out"
        changes["target_roles"] = dict.fromkeys(stored.get("target_accuracy") or (), role)
        if not settings.algorithm.class_name.isidentifier() and _drops_features(settings):
            # A user's loss may have read the features before dropout too.
            changes["inputs"] = _inputs(stored, settings) | {"algorithm": f"old {stored['inputs'].get('algorithm')}"}
    return stored | changes


def certificate(stored: Tree) -> Tree:
    """Return a certificate in today's format. One of format 2 keeps its promises, and names none of its images."""
    if stored["format"] == FORMAT:
        return stored
    audit = {"confidences": stored.get("sureness"), "wrong": stored.get("wrong")}
    audit["groups"] = list(range(len(stored.get("wrong") or ())))
    return stored | {"audit": audit, "labelled": stored.get("overall", {}).get("images"), "is_remembered": False}


def statistics(run: Path, classes: int) -> "ClassStatistics | None":
    """Return the class statistics of a probe of format 2, unless adapting has taught its head something since."""
    from sagnet_rp.files.tensors import load_tensors
    from sagnet_rp.models.statistics import class_statistics

    if not (run / FEATURES).is_file() or read_json(run / "result.json").get("adaptation"):
        return None
    examples = load_tensors(run / FEATURES)["examples"]
    views = examples["features"][:, None] if examples["views"] is None else examples["views"]
    has_every_class = len(examples["labels"].unique()) == classes
    return class_statistics(views, examples["labels"], examples["domains"], classes) if has_every_class else None


def drop_features(run: Path) -> None:
    (run / FEATURES).unlink(missing_ok=True)


def decoder_recipe(stored: Tree, given: Tree, defaults: Tree) -> Tree:
    """Return a decoder's stored recipe under dotted names.

    A setting that its release lacked had its default, and what that did not record is taken to be as `given`.
    """
    return flatten(given) | flatten(defaults) | flatten(stored)


def auto_request(stored: Tree, request: Tree) -> Tree:
    """Return what must be the same for an `auto.json` to answer this request.

    The hashes of older formats depended on that time's defaults, so the winner's own run is checked in their place.
    A finished choice among the default candidates of format 2 stands for one among today's.
    """
    if stored["format"] == FORMAT:
        return stored["request"]
    kept = {key: value for key, value in stored["request"].items() if ": " not in key}
    return kept | ({"candidates": request["candidates"]} if kept.get("candidates") in OLD_CANDIDATES else {})


def clear_export(folder: Path) -> None:
    """Remove the `split.json` that 5b84287 put in its exports, which holds hashes of names that can be guessed."""
    with suppress(UserError, OSError):
        if {"train", "val"} <= read_json(folder / "split.json").keys():
            (folder / "split.json").unlink()


def dataset_of(run: Path, data: DataSettings | None) -> "Dataset | None":
    """Return the dataset that a run had, if it is still where it was, or where `data` says."""
    from sagnet_rp.datasets.benchmarks import is_at_hand, read_dataset

    settings, inputs = record(run / RECORD)
    for root in dict.fromkeys([settings.data.root, *filter(None, [data.earlier, data.root] if data else [])]):
        with suppress(UserError, OSError):
            then = settings.data.model_copy(update={"root": root})
            if is_at_hand(then) and (dataset := read_dataset(then)).fingerprint == inputs["data"]:
                return dataset
    return None


def contents(run: Path, data: DataSettings) -> str | None:
    """Return the hash of a run's images, which 6a98fcb did not store."""
    stored = record(run / RECORD)[1].get("pictures")
    return dataset.contents if not stored and (dataset := dataset_of(run, data)) else stored


def provenance(model: Path, stored: str | None, data: DataSettings | None) -> "Provenance":
    """Return the provenance of a model of ours, from the text that is `stored` in it, if any, and the files near it."""
    from sagnet_rp.runs.provenance import Provenance

    run = model.absolute().parent
    if model.match(SELECTED) or (run.name == "export" and (run.parent / RECORD).is_file()):
        run = run.parent
    if stored is None:
        return _first_provenance(run, data)
    found = Provenance.from_json(stored)
    if (run / RECORD).is_file() and read_json(run / RECORD)["format"] < FORMAT:
        adaptation = record(run / RECORD)[0].adaptation
        if adaptation and adaptation.teacher:  # format 2 did not say which images a teacher had labelled
            images = {key: seen._replace(taught=seen.use == "unlabelled") for key, seen in found.images.items()}
            return replace(found, images=images)
    return found


def _first_provenance(run: Path, data: DataSettings | None) -> "Provenance":
    """Return the provenance of a run of format 1, from `split.json`, `adapted.json`, its result and its parents."""
    from sagnet_rp.datasets.splits import make_split
    from sagnet_rp.runs.provenance import UNKNOWN, Provenance, SeenImage, images_of

    def read(name: str) -> Tree:
        return read_json(run / name) if (run / name).is_file() else {}

    sides = read("split.json")
    ended = read("result.json")
    adaptation = ended.get("adaptation") or {}
    unlabelled = read("adapted.json").get("pictures", [UNKNOWN] if adaptation else [])
    images = dict.fromkeys(unlabelled, SeenImage("unlabelled", taught=bool(adaptation.get("teacher"))))
    images |= {content: SeenImage("val", "", group) for _, content, group in sides.get("val", ())}
    images |= dict.fromkeys(adaptation.get("labelled", ()), SeenImage("labelled"))
    images |= {content: SeenImage("train", "", group) for _, content, group in sides.get("train", ())}
    found = Provenance(images, frozenset(ended.get("sources", ())), complete=bool(sides))
    if not (run / RECORD).is_file():
        return found

    settings, inputs = record(run / RECORD)
    if sides:
        found = replace(found, images=images | _with_pixels(images, settings.data, data))
    elif dataset := dataset_of(run, data):
        split = make_split(dataset, settings.data).only("train", "val")
        found = replace(found, complete=True) | Provenance.of(split, images_of(split, settings.data))
    for parent in _parents(settings, inputs, "+".join(ended.get("targets") or settings.data.target)):
        found |= provenance(parent, None, data) if parent else Provenance(complete=False)
    return found


def _with_pixels(
    images: Mapping[str, "SeenImage"], own: DataSettings, data: DataSettings | None
) -> dict[str, "SeenImage"]:
    """Return the records whose files are still at hand, with their pixels. Format 1 knew an image by its bytes."""
    from sagnet_rp.datasets.benchmarks import is_at_hand, read_dataset
    from sagnet_rp.datasets.identity import contents_of, identify

    found = {}
    for root in dict.fromkeys([own.root, *filter(None, [data.earlier, data.root] if data else [])]):
        then = own.model_copy(update={"root": root})
        with suppress(UserError, OSError):
            samples = read_dataset(then).all_samples if is_at_hand(then) else []
            contents = contents_of([sample.path for sample in samples])
            known = [sample for sample, content in zip(samples, contents, strict=True) if content in images]
            for sample, image in identify(known, then).items():
                found[image.content] = images[image.content]._replace(
                    site=sample.domain, pixels=image.pixels, thumbnail=image.thumbnail, detail=image.detail
                )
    return found


def _parents(settings: TrainSettings, inputs: Mapping[str, str], target: str) -> Iterator[Path | None]:
    """Yield the models that a run started from and was taught by. None is a teacher that is gone."""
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


def image_hashes(inputs: Sequence[Mapping[str, str]]) -> list[str | None]:
    """Return the hash of each run's images. 6a98fcb stored none, and gets that of the others if they all agree."""
    hashes = [own.get("pictures") for own in inputs]
    known = set(hashes) - {None}
    return [next(iter(known))] * len(hashes) if len(known) == 1 else hashes
