"""A run's `split.json`, by which a run that continues from it keeps every picture on its side."""

import json
from pathlib import Path

from sagnet_rp.data.dataset import Dataset
from sagnet_rp.data.history import dataset_as_it_was
from sagnet_rp.data.marks import Mark, Sides
from sagnet_rp.data.splits import Split, make_split, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.files.atomic import write_text
from sagnet_rp.files.progress import notice
from sagnet_rp.formats import FORMAT, read_json
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.settings.loading import validate

SIDES = "split.json"


def write_sides(folder: Path, dataset: Dataset, split: Split) -> None:
    """The file holds hashes and no names, and includes the sides of the runs that this one continues."""
    sides = (split.earlier or Sides()).extended(members_of(split.train), members_of(split.val))
    content = {"format": FORMAT, "data": dataset.fingerprint, "train": sorted(sides.train), "val": sorted(sides.val)}
    write_text(folder / SIDES, json.dumps(content, separators=(",", ":")) + "\n")


def read_sides(folder: Path) -> Sides | None:
    if not (folder / SIDES).is_file():
        return None
    content = read_json(folder / SIDES)
    try:
        return Sides(*(frozenset(Mark(*mark) for mark in content[side]) for side in ("train", "val")))
    except (KeyError, TypeError):
        raise UserError(f"{folder / SIDES} is damaged: it does not list the pictures of both sides") from None


def earlier_sides(folder: Path, dataset: Dataset, settings: DataSettings) -> Sides | None:
    """The sides of the run or export in `folder`, for a run that starts from its weights.

    A run without `split.json` has its split made again, from its settings and the dataset that it had.
    """
    runs = [folder, *([folder.parent] if folder.name == "export" else [])]  # by default an export lies in its run
    for run in runs:
        if sides := read_sides(run):
            return sides
        if (run / "run.json").is_file():
            return _rebuilt_sides(run, dataset, settings)
    notice(
        f"{folder} has no {SIDES}, so validation may hold pictures that it trained on: continue from its run instead."
    )
    return None


def _rebuilt_sides(run: Path, dataset: Dataset, settings: DataSettings) -> Sides | None:
    record = read_json(run / "run.json")
    result = read_json(run / "result.json") if (run / "result.json").is_file() else {}
    then = validate(DataSettings, record["settings"]["data"], run / "run.json")
    root = settings.earlier or dataset.root
    now = then.model_copy(update={"root": root, "columns": settings.columns})
    places = [now, then] if then.root and then.root != root.absolute() else [now]
    domains = [*result.get("sources", ()), *result.get("targets", ())]
    if old := dataset_as_it_was(record["inputs"]["data"], places, domains):
        split = make_split(old, then)
        return Sides().extended(members_of(split.train), members_of(split.val))

    split = make_split(dataset, settings)
    shared = [domain for domain in split.val if domain in result.get("sources", split.val)]
    lists_own = settings.split == "auto" and all("val" in dataset.official.get(domain, {}) for domain in shared)
    if settings.earlier or (shared and not lists_own):
        raise UserError(
            f"{run} has no {SIDES}, and {root} is not the dataset that it had, so validation could hold pictures "
            "that it trained on. Give that dataset as --data.earlier, or name the validation pictures in a split column"
        )
    notice(f"Which pictures {run} trained on is no longer known. See that none of them is among those that validate.")
    return None
