"""A file of labels from one site: a CSV of `path` and `label`, or a folder of classes."""

from collections.abc import Sequence
from pathlib import Path

from sagnet_rp.datasets.dataset import Sample, group_key, plain_name, whole_number
from sagnet_rp.datasets.index import MISSING
from sagnet_rp.datasets.paths import FileFinder
from sagnet_rp.errors import UserError, about, first_few
from sagnet_rp.files.text import read_csv
from sagnet_rp.files.walk import find_images

CANNOT_TELL = ("", "?", "cannot tell")


def read_labels(source: Path, classes: Sequence[str]) -> list[Sample]:
    """A label is blank where the labeller could not tell. A CSV may have `group`, and paths relative to itself."""
    if not source.exists():
        raise UserError(f"{source}: no such file or folder")
    if source.is_dir():
        rows: list[tuple[Path, str, str, object]] = [
            (path, path.relative_to(source).parts[0], "", path) for path in find_images(source)
        ]
    else:
        sheet, folder, rows = (
            read_csv(source, ["path", "label"], "It needs path and label"),
            FileFinder(source.parent),
            [],
        )
        if "probability" in sheet.columns:
            raise UserError(f"{source} holds a model's predictions, and not labels")
        for line, cells in sheet.rows:
            with about(place := f"{source}: line {line}"):
                path = folder.find(cells["path"])[0]
            rows.append((path, cells["label"], "" if MISSING.fullmatch(cells["group"]) else cells["group"], place))
    samples: dict[Path, Sample] = {}
    for path, label, group, where in rows:
        with about(where):
            sample = Sample(str(path), source.stem, _class_of(label, classes), str(path), group_key(group))
            if samples.setdefault(path.resolve(), sample).label != sample.label:
                raise UserError(f"{path} is listed before, with another label")
    if not any(sample.label for sample in samples.values()):
        raise UserError(f"{source} has no labelled image")
    return [*samples.values()]


def _class_of(label: str, classes: Sequence[str]) -> str:
    """Our own CSVs put an apostrophe before text that looks like a formula."""
    label = plain_name(label).strip()
    for spell in (str, lambda name: name.removeprefix("'"), lambda name: whole_number(name).casefold()):
        if found := [name for name in classes if spell(name) == spell(label)]:
            return found[0]
    if label.lower() in CANNOT_TELL or MISSING.fullmatch(label):
        return ""
    raise UserError(
        f"the model has no class {label[:40]!r}; choose from {first_few(classes, 20)}, or ? for cannot tell"
    )
