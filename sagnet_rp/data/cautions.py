"""What is legal in a dataset, and yet makes a run's numbers mean less than they seem to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from math import sqrt

from sagnet_rp.data.dataset import Dataset, Sample
from sagnet_rp.data.depth import DIM, dim_warning
from sagnet_rp.data.splits import Split, members_of
from sagnet_rp.errors import first_few

FEW_IN_ALL, FEW_IN_A_SOURCE = 100, 20  # validation pictures
TRIMMINGS = re.compile(r"[\s_\x00-\x1f\u200b]|\b-\b|[.,;]$")


def lookalikes(dataset: Dataset) -> Iterator[str]:
    """Names that differ only by spaces or punctuation, as `t-shirt` and `T shirt` do."""
    for names in (dataset.classes, dataset.domains):
        spellings = defaultdict(list)
        for name in names:
            spellings[TRIMMINGS.sub("", unicodedata.normalize("NFKC", name).casefold())].append(name)
        if twins := [" and ".join(map(repr, same)) for same in spellings.values() if len(same) > 1]:
            yield f"These names look alike, and count as different: {first_few(twins)}"


def dim_domains(brightest: dict[Sample, int]) -> Iterator[str]:
    """`brightest` is 0 for all but 16-bit pictures."""
    by_domain = {sample.domain: brightest[sample] for sample in sorted(brightest, key=brightest.__getitem__)}
    yield from (dim_warning(domain, value) for domain, value in sorted(by_domain.items()) if 0 < value < DIM)


def missing_classes(dataset: Dataset, split: Split) -> Iterator[str]:
    for domain, samples in dataset.by_domain.items():
        if lacking := sorted({*dataset.classes} - {sample.label for sample in samples}):
            yield f"{domain} lacks {_classes(lacking)}"
    trained = {sample.label for sample in members_of(split.train)}
    if untaught := sorted({sample.label for sample in members_of(split.target)} - trained):
        yield f"No source trains {_classes(untaught)}, so the held-out pictures of it can only be wrong"


def small_validation(split: Split) -> Iterator[str]:
    validating = members_of(split.val)
    advice = "Add pictures, raise --data.val_fraction, or train with --selection.rule last_step"
    if 0 < len(validating) < FEW_IN_ALL:
        yield (
            f"The validation set is too small to choose a checkpoint by: with {len(validating)} pictures its accuracy "
            f"has a standard error of up to {50 / sqrt(len(validating)):.0f} points. {advice}"
        )
    elif small := [f"{domain} has {len(val)}" for domain, val in split.val.items() if len(val) < FEW_IN_A_SOURCE]:
        yield f"Every source weighs the same in validation, and some are too small: {first_few(small)}. {advice}"
    trained = {sample.label for sample in members_of(split.train)}
    if unchecked := sorted(trained - {sample.label for sample in validating}):
        yield f"The validation set lacks {_classes(unchecked)}"


def _classes(names: list[str]) -> str:
    return f"the class{'es' * (len(names) > 1)} {first_few(names, 10).replace('; ', ', ')}"
