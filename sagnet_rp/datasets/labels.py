"""A site's files as people hand them over: images in folders or a CSV, and labels in those or from Label Studio."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from sagnet_rp.datasets.dataset import Sample, group_key, plain_name, whole_number, with_patients
from sagnet_rp.datasets.index import MISSING, SUFFIXES
from sagnet_rp.datasets.paths import PATH_COLUMNS, FileFinder, path_column
from sagnet_rp.errors import UserError, about, first_few
from sagnet_rp.files.text import CsvTable, read_csv, read_text
from sagnet_rp.files.walk import find_images

StrPath = str | PathLike[str]
Paths = StrPath | Iterable[StrPath]
CANNOT_TELL = ("", "?", "cannot tell")
UPLOADED = re.compile(r"/data/upload/\d+/[0-9a-f]{8}-")
"""What Label Studio puts before the name of a file that was uploaded to it."""


class LabelRow(NamedTuple):
    """One label, before its image has been found."""

    name: str
    """The image's path or id, as the file gives it."""
    label: str
    """Blank where the labeller could not tell."""
    group: str
    sha256: str
    """Of the image, where our own page saved the file."""
    place: str
    """The file and the line, for messages."""


def as_paths(given: Iterable[Paths]) -> list[Path]:
    """Return one flat list, where each of `given` is a path or several."""
    paths: list[Path] = []
    for one in given:
        paths += [Path(path).expanduser() for path in ([one] if isinstance(one, str | PathLike) else one)]
    return paths


def images_in(given: Iterable[Paths]) -> list[Sample]:
    """Return the images of these files, folders and CSVs, without labels. A CSV or a DICOM file may name the group."""
    samples = []
    for path in as_paths(given):
        if not path.exists():
            raise UserError(f"{path}: no such file or folder")
        if path.is_dir():
            found = [_unlabelled(file) for file in find_images(path)]
        else:
            found = _listed(path) if path.suffix.lower() in SUFFIXES else [_unlabelled(path)]
        if not found:
            raise UserError(f"{path} holds no images")
        samples += found
    if not samples:
        raise UserError("no images: give files, folders of them, or a CSV")
    return with_patients(samples)


def _unlabelled(path: Path, group: str = "") -> Sample:
    return Sample(str(path), "", "", str(path), group)


def _listed(file: Path) -> list[Sample]:
    table, column = _table(file)
    finder = FileFinder(file.parent)
    samples = []
    spellings: dict[str, str] = {}
    for line, cells in table.rows:
        group = _cell(cells["group"])
        with about(f"{file}: line {line}"):
            samples.append(_unlabelled(finder.find(cells[column])[0], spellings.setdefault(group_key(group), group)))
    return samples


def _table(file: Path) -> tuple[CsvTable, str]:
    """Return a CSV's rows, and its column of images."""
    table = read_csv(file, [], any_of=PATH_COLUMNS, advice="It needs a column path")
    return table, str(path_column(table.columns))


def _cell(text: str) -> str:
    """Return a cell's text, without the apostrophe that our own CSVs put before what looks like a formula."""
    return "" if MISSING.fullmatch(text) else re.sub(r"^'(?=[=+\-@])", "", text)


def label_rows(source: Path, classes: Sequence[str]) -> list[LabelRow]:
    """Return the labels in a CSV, in a folder of classes, or in an export of Label Studio as JSON or CSV."""
    if not source.exists():
        raise UserError(f"{source}: no such file or folder")
    if source.is_dir():
        rows = [
            LabelRow(str(path.absolute()), path.relative_to(source).parts[0], "", "", str(path))
            for path in find_images(source)
        ]
    elif source.suffix.lower() == ".json":
        rows = list(_label_studio_rows(source))
    else:
        rows = list(_csv_rows(source))

    for number, row in enumerate(rows):
        with about(row.place):
            rows[number] = row._replace(label=class_of(row.label, classes), group=group_key(row.group))
    if not any(row.label for row in rows):
        raise UserError(f"{source} has no labelled image")
    return rows


def _csv_rows(file: Path) -> Iterator[LabelRow]:
    table, column = _table(file)
    if "probability" in table.columns:
        raise UserError(f"{file} holds a model's predictions, and not labels")
    is_label_studio = "annotation_id" in table.columns
    label = "choice" if "choice" in table.columns and "label" not in table.columns else "label"
    if label not in table.columns:
        raise UserError(f"{file}: the header has no column label; it has {first_few([*table.columns], 8)}")
    for line, cells in table.rows:
        if is_label_studio and not cells["annotation_id"]:  # nobody has labelled it yet
            continue
        name = _file_in(cells[column]) if is_label_studio else cells[column]
        yield LabelRow(name, cells[label], _cell(cells["group"]), cells["sha256"], f"{file}: line {line}")


def _label_studio_rows(file: Path) -> Iterator[LabelRow]:
    """Yield the latest choice of each task, from the full export or the minimal one. A skipped task has no label."""
    try:
        for number, task in enumerate(json.loads(read_text(file)), 1):
            data = task.get("data", task)
            place = f"{file}: task {number}"
            choices = _choices(task) if "data" in task else task.get("choice", task.get("label"))
            if isinstance(choices, dict):
                choices = choices["choices"]
            if isinstance(choices, list) and len(choices) > 1:
                raise UserError(f"{place} has several classes, and an image has one: {first_few(choices)}")
            if choices is not None:
                label = choices if isinstance(choices, str) else "".join(choices)
                yield LabelRow(_file_in(data["image"]), label, str(data.get("group") or ""), "", place)
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{file} is no export of Label Studio with an image and a choice in each task: {error}"
        ) from None


def _choices(task: dict[str, Any]) -> list[str] | None:
    annotations = sorted(task.get("annotations") or (), key=lambda one: one.get("updated_at") or "")
    if not annotations:
        return None
    results = [result for one in annotations if not one.get("was_cancelled") for result in one["result"]]
    choices = [result["value"]["choices"] for result in results if "choices" in result["value"]]
    return choices[-1] if choices else []


def _file_in(address: str) -> str:
    """Return the path in one of Label Studio's addresses: an upload, a local file, or any other URL."""
    parts = urlsplit(address)
    if local := parse_qs(parts.query).get("d"):
        return local[0]
    return UPLOADED.sub("", unquote(parts.path)) if parts.scheme or address.startswith("/data/") else address


def read_labels(source: Path, classes: Sequence[str]) -> list[Sample]:
    """Return the labelled images of a file whose paths lead to them, each once."""
    finder = FileFinder(source.parent)
    samples: dict[Path, Sample] = {}
    for row in label_rows(source, classes):
        with about(row.place):
            path, _ = finder.find(row.name)
            sample = Sample(str(path), source.stem, row.label, str(path), row.group)
            if samples.setdefault(path.resolve(), sample).label != sample.label:
                raise UserError(f"{path} is listed before, with another label")
    return with_patients([*samples.values()])


def class_of(label: str, classes: Sequence[str]) -> str:
    """Return the class that a label means, or a blank for "cannot tell". A spreadsheet may have made 1 of 01."""
    label = plain_name(label).strip()
    for spelling in (str, lambda name: name.removeprefix("'"), _as_a_spreadsheet_has_it):
        found = [name for name in classes if spelling(name) == spelling(label)]
        if len(found) > 1:
            raise UserError(f"the label {label[:40]!r} could be any of the classes {first_few(found)}")
        if found:
            return found[0]
    if label.lower() in CANNOT_TELL or MISSING.fullmatch(label):
        return ""
    raise UserError(
        f"the model has no class {label[:40]!r}; choose from {first_few(classes, 20)}, or ? for cannot tell"
    )


def _as_a_spreadsheet_has_it(name: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", whole_number(name)).casefold()
