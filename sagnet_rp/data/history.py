"""Finding an earlier state of a dataset that has since grown. Its fingerprint tells when a guess is right."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from sagnet_rp.data.csv_index import from_rows, read_rows
from sagnet_rp.data.dataset import Dataset
from sagnet_rp.data.sources import read_dataset
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import track
from sagnet_rp.settings.data import DataSettings

PAUSES = 10
ROWS_TRIED = 5_000_000  # in all guesses together


def dataset_as_it_was(fingerprint: str, places: Sequence[DataSettings], domains: Collection[str]) -> Dataset | None:
    """The dataset at one of `places`, whole or without what was added to it, that has this fingerprint."""
    found = []
    for settings in places:
        with suppress(UserError, OSError):
            found.append((read_dataset(settings), settings))
    guesses = (
        *([dataset] for dataset, _ in found),
        *(_before_new_files(dataset, domains) for dataset, _ in found),
        *(_before_new_rows(dataset.root, settings) for dataset, settings in found if dataset.root.is_file()),
    )
    return next((guess for kind in guesses for guess in kind if guess.fingerprint == fingerprint), None)


def _before_new_files(dataset: Dataset, domains: Collection[str]) -> Iterator[Dataset]:
    """Without the domains that are new, or without the files that came after one of the longest pauses."""
    yield dataset.without({sample for sample in dataset.samples if sample.domain not in domains})
    status = {sample: Path(sample.path).lstat() for sample in dataset.samples}
    for clock in ("st_mtime_ns", "st_ctime_ns"):
        times = {sample: getattr(about, clock) for sample, about in status.items()}
        pauses = sorted(pairwise(sorted({*times.values()})), key=lambda pair: pair[0] - pair[1])
        for start, _ in pauses[:PAUSES]:
            yield dataset.without({sample for sample, time in times.items() if time > start})


def _before_new_rows(file: Path, settings: DataSettings) -> Iterator[Dataset]:
    """The CSV's first rows. Ends at which the names start over are the likeliest, and then the latest."""
    rows = read_rows(file, settings.columns)
    ends = sorted(range(len(rows) - 1, 0, -1), key=lambda end: rows[end - 1][0].path < rows[end][0].path)
    for end in track(ends[: ROWS_TRIED // len(rows)], "Looking for the earlier rows"):
        yield from_rows(file, rows[:end])
