"""A benchmark's official split lists."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sagnet_rp.datasets.dataset import ROLES, Dataset, Role, Sample, plain_name
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.text import canonical, read_text

FILE_NAME = re.compile(rf"(?P<domain>.+)_(?P<role>{'|'.join(ROLES)})(_kfold)?\.txt", re.IGNORECASE)
NUMBERED = re.compile(r"(?P<path>.*[^\s,;])[\s,;]+(?P<number>\d{1,9})")
LONGEST_LINE = 4096  # as for a path on Linux


class ListLine(NamedTuple):
    place: str
    path: str
    number: int | None
    sample: Sample | None


def apply_split_lists(folder: Path, dataset: Dataset) -> list[Path]:
    """Give the dataset the split in this folder's lists, and return the files that were used.

    They are named `<domain>_<train|crossval|val|test>[_kfold].txt`, with lines `domain/class/name [label]`.
    """
    by_key = {sample.key: sample for sample in dataset.samples}
    domains = {name.casefold(): name for name in dataset.domains}
    lists: dict[tuple[str, Role], list[ListLine]] = {}
    used: dict[tuple[str, Role], Path] = {}
    for file in sorted(folder.iterdir()):
        name = FILE_NAME.fullmatch(plain_name(file.name))
        if name and (domain := domains.get(name["domain"].casefold())):
            if not (entries := list(_entries(file, by_key))):
                raise UserError(f"{file} lists no images. Mend it, or ignore the lists with --data.split random")
            part = domain, ROLES[name["role"].lower()]
            lists[part], used[part] = entries, file

    if problems := [*_misplaced(lists), *_mislabelled(lists), *_in_train_and_val(lists)]:
        raise UserError(
            f"the split lists in {folder} contradict the folders: {first_few(problems)}. "
            "Mend them, or ignore them with --data.split random"
        )
    official: dict[str, dict[Role, list[Sample]]] = defaultdict(dict)
    for (domain, role), entries in lists.items():
        counts = Counter(entry.sample for entry in entries if entry.sample)
        if doubled := [sample.key for sample, count in counts.items() if count > 1]:
            dataset.warnings.append(f"{used[domain, role]} repeats {first_few(doubled)}; each is used once")
        official[domain][role] = sorted(counts, key=lambda sample: sample.key)
    for domain, roles in official.items():
        if "train" in roles and (unlisted := set(dataset.by_domain[domain]).difference(*roles.values())):
            keys = sorted(sample.key for sample in unlisted)
            dataset.warnings.append(f"{folder}: in no list, and so left out: {first_few(keys)}")
    dataset.official |= official
    return [*used.values()]


def _entries(file: Path, by_key: dict[str, Sample]) -> Iterator[ListLine]:
    for row, text in enumerate(read_text(file).split("\n"), start=1):
        if len(text) > LONGEST_LINE:
            raise UserError(f"{file}: line {row} is longer than any path")
        if text := text.lstrip("\ufeff").strip():
            path, number = (line["path"], int(line["number"])) if (line := NUMBERED.fullmatch(text)) else (text, None)
            parts = [part for part in re.split(r"[/\\]", canonical(path.strip('"'))) if part]
            tails = ("/".join(parts[start:]) for start in range(len(parts)))  # a path may be another machine's
            sample = next((by_key[tail] for tail in tails if tail in by_key), None)
            yield ListLine(f"{file.name} line {row}", path[-200:], number, sample)


def _misplaced(lists: dict[tuple[str, Role], list[ListLine]]) -> Iterator[str]:
    for (domain, _), entries in lists.items():
        for entry in entries:
            if entry.sample is None or entry.sample.domain != domain:
                yield f"{entry.place}: {entry.path} is not among the images of {domain}"


def _mislabelled(lists: dict[tuple[str, Role], list[ListLine]]) -> Iterator[str]:
    """Yield a message for each entry whose number is not its class's. A list may count from 0 or from 1."""
    numbered = [(entry, entry.sample.label) for rows in lists.values() for entry in rows if entry.sample]
    votes = Counter((label, entry.number) for entry, label in numbered if entry.number is not None)
    usual: dict[str, int] = {}
    for (label, number), _ in votes.most_common():
        usual.setdefault(label, number)
    for entry, label in numbered:
        if entry.number is not None and entry.number != usual[label]:
            yield f"{entry.place}: {entry.path} has label {entry.number}, but {label} is {usual[label]} elsewhere"


def _in_train_and_val(lists: dict[tuple[str, Role], list[ListLine]]) -> Iterator[str]:
    training = {entry.sample for (_, role), entries in lists.items() if role == "train" for entry in entries}
    for (_, role), entries in lists.items():
        for entry in entries if role == "val" else ():
            if entry.sample and entry.sample in training:
                yield f"{entry.place}: {entry.path} is in the training list too"
