"""A table, its numbers, and their statistics over seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Self

from scipy.special import stdtr, stdtrit

from sagnet_rp.experiments.report.results import Rule
from sagnet_rp.settings.loading import Tree

LEVEL, NO_SPREAD = 0.05, 1e-9


@dataclass
class Cell:
    """Fractions. `std` is the sample deviation over seeds, and `interval` Student's 95% half-width of the mean."""

    mean: float
    std: float | None = None
    interval: float | None = None
    n: int | None = None
    by_seed: dict[int, float] = field(default_factory=dict)
    best: bool = False
    """No row that was run has a higher figure in this column, as printed."""
    warnings: list[str] = field(default_factory=list)
    """What its runs said of themselves, such as that one is near chance."""

    @classmethod
    def of(cls, by_seed: dict[int, float]) -> Self | None:
        values, n = list(by_seed.values()), len(by_seed)
        if n < 2:
            return cls(values[0], n=1, by_seed=by_seed) if values else None
        return cls(fmean(values), stdev(values), float(stdtrit(n - 1, 0.975)) * stdev(values) / n**0.5, n, by_seed)


@dataclass
class Difference(Cell):
    """A cell minus the baseline's, seed by seed."""

    p_value: float | None = None
    """Of the two-sided paired t-test."""
    p_corrected: float | None = None
    """After Holm's correction for all the comparisons of its table."""
    significant: bool = False

    @classmethod
    def between(cls, own: Cell | None, base: Cell | None) -> Self | None:
        if own is None or base is None:
            return None
        gap = cls.of({seed: value - base.by_seed[seed] for seed, value in own.by_seed.items() if seed in base.by_seed})
        if gap and gap.n and gap.std is not None:
            if gap.std < NO_SPREAD:  # seeds that do not vary, as a probe's, are one run and no evidence
                gap.interval = None
            else:
                gap.p_value = float(2 * stdtr(gap.n - 1, -abs(gap.mean) * gap.n**0.5 / gap.std))
        return gap


def mean_of(cells: Iterable[Cell | None]) -> Cell | None:
    """Over the seeds that all of them have."""
    values = [cell.by_seed if cell else {} for cell in cells]
    seeds = sorted(set.intersection(*map(set, values)))
    return Cell.of({seed: fmean(by_seed[seed] for by_seed in values) for seed in seeds})


def correct(differences: Sequence[Difference]) -> int:
    """Holm's step-down correction, which needs no independence. Gives the number of tests."""
    tests = sorted(((gap.p_value, gap) for gap in differences if gap.p_value is not None), key=lambda test: test[0])
    highest = 0.0
    for rank, (p_value, gap) in enumerate(tests):
        highest = max(highest, min(1.0, (len(tests) - rank) * p_value))
        gap.p_corrected, gap.significant = highest, highest < LEVEL
    return len(tests)


@dataclass(frozen=True)
class Trial:
    """One point of a grid, or one draw of a search, for one column and seed."""

    column: str
    seed: int
    draw: int | None
    settings: Tree
    score: float | None
    """By the table's rule of selection."""
    winner: bool


@dataclass
class Row:
    label: str
    method: str
    cells: dict[str, Cell | None]
    mean: Cell | None
    """Over the seeds that have every column."""
    difference: Difference | None = None
    """The mean minus the baseline's."""
    differences: dict[str, Difference | None] = field(default_factory=dict)
    published: bool = False
    chosen: list[Tree] = field(default_factory=list)
    """The settings that each column and seed took."""
    candidates: list[Trial] = field(default_factory=list)
    setup: Tree = field(default_factory=dict)
    """Its backbone, input size, batch and steps."""
    checkpoint: str | None = None
    """The rule that chose each run's model."""
    web_trained: bool = False
    adaptation: str | None = None
    """How it saw the target's images, if it did."""


@dataclass(repr=False)
class Figures:
    """The runs of one protocol: a row a method, a column a held-out domain."""

    title: str
    protocol: Tree
    metric: str
    selection: Rule
    columns: list[str]
    rows: list[Row]
    notes: list[str]
    baseline: str | None = None
    comparisons: int = 0
    """The number of tests that the marks of significance are corrected for."""
    seen_in_tuning: list[str] = field(default_factory=list)
    headings: dict[str, str] = field(default_factory=dict)
    """Display names of columns."""
    label: str | None = None
    """For LaTeX's references."""
    show_candidates: bool = True
    published_digits: int = 2
    dataset: str | None = None
    mean_heading: str = "Mean"
    warnings: list[str] = field(default_factory=list)
    """Of runs that are missing or repeated. They are no part of a caption."""
    caption: str | None = None
    latex_names: list[str] = field(default_factory=list)
    """The display names that are LaTeX already."""
