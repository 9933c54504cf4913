"""Writing a run that a stage has made of finished ones."""

import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.calibration import Calibration
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.files.writing import atomic, write_json
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.certificates import FORECAST
from sagnet_rp.runs.provenance import Provenance
from sagnet_rp.runs.result import RunResult, read_result
from sagnet_rp.runs.run import RunFolder, save_model
from sagnet_rp.settings.loading import Tree
from sagnet_rp.sites.site import Site


def finished_result(folder: RunFolder) -> RunResult:
    folder.require_model()
    if not folder.result.exists():
        raise UserError(f"{folder.path} has no result.json, and so is no finished run")
    return read_result(folder.result)


def require_empty(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists: choose another --out")


def identities(parents: Sequence[RunFolder]) -> list[str]:
    """Return a hash of each run's result, which tells the run even once its model is deleted."""
    return [digest[:16] for digest in content_hashes([parent.result for parent in parents])]


def with_lineage(earlier: Tree | None, kind: str) -> Tree:
    """Return the start of a result's `adaptation`. The labels and the teacher of an `earlier` one still count."""
    if not earlier:
        return {"kind": kind}
    kind = earlier["kind"] if earlier["kind"].endswith(kind) else f"{earlier['kind']}+{kind}"
    return {"kind": kind, "earlier": earlier} | {key: earlier[key] for key in ("labelled", "teacher") if key in earlier}


def derived_result(parents: Sequence[RunFolder], name: str, stage: str, record: Tree, changes: Tree) -> RunResult:
    """Return the first parent's result with these changes, as that of a row called `name`."""
    parent = read_result(parents[0].result)
    derived: Tree = {"stage": stage, "parents": identities(parents), "record": record}
    derived["follows_adaptation"] = parent.was_trained_with_target
    own: Tree = {"method": name, "settings": parent.settings | {"method": name}, "derived": derived}
    own |= {"last_step": None, "steps": {}, "finished": datetime.now(UTC).isoformat(timespec="seconds")}
    return RunResult.model_validate(parent.model_dump() | own | changes)


def save_derived(
    parent: RunFolder,
    model: Classifier,
    provenance: Provenance,
    calibration: Calibration | None,
    result: RunResult,
    sites: Sequence[Site],
    out: Path,
) -> None:
    """Write the run whole or not at all. It gets copies of the files that say how its `parent` was trained."""
    with atomic(out.resolve()) as partial:
        folder = RunFolder(partial)
        save_model(model, provenance, folder.selected)
        for path in (parent.record, parent.config, parent.path / FORECAST, *parent.path.glob("tensorboard/events.*")):
            if path.is_file():
                copy = partial / path.relative_to(parent.path)
                copy.parent.mkdir(exist_ok=True)
                shutil.copyfile(path, copy)  # without its permissions, as the parent may be read-only
        for site in sites:
            site.save(partial)
        if calibration:
            calibration.save(partial)
        write_json(folder.result, result.model_dump())
