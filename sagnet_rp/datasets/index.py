"""A dataset that a CSV lists, with a row for each image."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from sagnet_rp.datasets.dataset import ONLY_DOMAIN, ROLES, Dataset, Role, Sample, group_key, whole_number, with_patients
from sagnet_rp.datasets.paths import FileFinder, columns_in, path_column, path_in
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.text import CsvRow, canonical, column_key, read_csv
from sagnet_rp.settings.data import Columns

SUFFIXES = (".csv", ".tsv", ".txt")
MISSING = re.compile(r"NA|#?[Nn]/[Aa]|NaN|nan|NULL|null|<NA>")
"""What R, pandas, databases and spreadsheets write into an empty cell."""
SAME = {"label": whole_number, "domain": whole_number, "group": group_key}
"""Names with the same key are one, and take their first spelling."""
SPLITS: dict[str, Role] = ROLES | {"0": "train", "1": "val", "2": "test"}
SITE_COLUMN = re.compile(
    r"(domain|site|cent(er|re)|hospital|clinic|lab|camera|scanner|location|region)s?([ _-]?(id|name))?"
)
ADVICE = "Say which is which with --data.columns.path, --data.columns.label and --data.columns.domain"


def read_csv_index(file: Path, columns: Columns) -> Dataset:
    """Read the dataset that `file` lists. Where a split column is filled in at all, a blank cell means training."""
    if file.suffix.lower() not in SUFFIXES:
        raise UserError(f"{file} is no folder and no CSV. To unpack an archive: sagnet-rp data download --from FILE")
    named = {part: name for part, name in columns if name != part}
    required = [column for name in named.values() for column in columns_in(name)]
    table = read_csv(file, [column_key(columns.label), *required], ADVICE)
    column_of = _columns_by_part(file, named, table.columns)

    dataset = _dataset(file, _samples(file, table.rows, column_of))
    if not dataset.samples:
        raise UserError(f"{file}: {'none of its images has a label' if dataset.unlabelled else 'it lists no images'}")
    domains_from = f"the column {columns.domain!r}" if "domain" in column_of else "no column"
    dataset.layout = f"{file}: {dataset.summary(domains_from, f'the column {columns.label!r}')}"
    if counts := [f"{len(members)} of {domain}" for domain, members in dataset.unlabelled.items()]:
        dataset.warnings.append(
            f"{file}: images whose label is blank or NA, which only adaptation uses: {first_few(counts)}"
        )
    return dataset


def _columns_by_part(file: Path, named: Mapping[str, str], present: Collection[str]) -> dict[str, str]:
    """Return the column or template for each part that has one. A column with another part no longer plays its own."""
    free = [column for column in present if column not in map(column_key, named.values())]
    column_of: dict[str, str] = {part: part for part in ("domain", "split", "group") if part in free}
    column_of |= {"label": "label"} | dict(named)
    if "path" not in column_of:
        if not (found := path_column(free)):
            raise UserError(f"{file}: the header has no column path; it has {first_few([*present], 8)}. {ADVICE}")
        column_of["path"] = found
    if "domain" not in column_of and (sites := [column for column in free if SITE_COLUMN.fullmatch(column)]):
        raise UserError(f"{file}: the header has no column domain. If that is {sites[0]!r}, say so. {ADVICE}")
    return column_of


def _samples(file: Path, rows: list[CsvRow], column_of: Mapping[str, str]) -> dict[Sample, Role | None]:
    """Return each image once, with its part of the split."""
    finder = FileFinder(file.parent)
    spellings: dict[tuple[str, str], str] = {}
    domains = {cells[column_key(column_of["domain"])] for _, cells in rows} if "domain" in column_of else set()
    by_key: dict[str, tuple[Sample, Role | None]] = {}
    problems = []
    for line, cells in rows:
        try:
            values = defaultdict(str, {part: path_in(cells, column) for part, column in column_of.items()})
            for part, value in values.items():
                is_name = part == "domain" and value == "NA" and _are_codes(domains)
                if MISSING.fullmatch(value) and not is_name:
                    values[part] = ""
                elif part in SAME:
                    values[part] = spellings.setdefault((part, SAME[part](value)), value)
            values.setdefault("domain", ONLY_DOMAIN)
            sample, role = _sample(values, finder)
            first_sample, first_role = by_key.setdefault(sample.key, (sample, role))
            if (first_sample, first_role or "train") != (sample, role or "train"):
                raise UserError(f"{sample.key} is listed before, with other values")
        except UserError as error:
            problems.append(f"line {line}: {error}")
    if problems:
        raise UserError(f"{file}: {first_few(problems)}")
    samples = with_patients([sample for sample, _ in by_key.values()])
    return {sample: by_key[sample.key][1] for sample in samples}


def _are_codes(names: Collection[str]) -> bool:
    """Whether `NA` stands among abbreviations such as `EU` and `APAC`, and so is one of them."""
    return any(re.fullmatch("[A-Z]{2,5}", name) and not MISSING.fullmatch(name) for name in names)


def _sample(values: Mapping[str, str], finder: FileFinder) -> tuple[Sample, Role | None]:
    for part in ("path", "domain"):
        if not values[part]:
            raise UserError(f"no {part}, where NA counts as none")
    split = whole_number(values["split"].lower())
    if split and split not in SPLITS:
        raise UserError(f"split is {values['split'][:40]!r}; choose from train, val, test, or 0, 1, 2")
    path, key = finder.find(values["path"])
    domain, label, group = (canonical(values[part]) for part in ("domain", "label", "group"))
    return Sample(str(path), domain, label, key, group), SPLITS.get(split)


def _dataset(file: Path, roles: Mapping[Sample, Role | None]) -> Dataset:
    samples = []
    unlabelled = defaultdict(list)
    official: dict[str, dict[Role, list[Sample]]] = defaultdict(dict)
    for sample in sorted(roles, key=lambda sample: sample.key):
        if sample.label:
            samples.append(sample)
            official[sample.domain].setdefault(roles[sample] or "train", []).append(sample)
        else:
            unlabelled[sample.domain].append(sample)
    has_split = any(roles[sample] for sample in samples)
    return Dataset(file, samples, dict(official) if has_split else {}, dict(sorted(unlabelled.items())))
