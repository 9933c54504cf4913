"""A table, its numbers, and their statistics over seeds and over domains."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Self

from scipy.special import stdtr, stdtrit

from sagnet_rp.experiments.report.selection import Rule
from sagnet_rp.settings.loading import Tree

LEVEL = 0.05
FEWEST = 3
"""No interval or test comes from fewer seeds or domains, since two may agree by luck."""
NO_SPREAD = 1e-9


@dataclass
class Cell:
    """A score over seeds, as a fraction."""

    mean: float
    std: float | None = None
    """The sample deviation. Of a published figure, it is the spread as it was published."""
    interval: float | None = None
    """Half the width of Student's 95% interval for the mean."""
    n: int | None = None
    by_seed: dict[int, float] = field(default_factory=dict)
    best: bool = False
    """Whether no row that it competes with has a better figure in this column, as printed."""
    warnings: list[str] = field(default_factory=list)
    """What its runs said of themselves, such as that one is near chance."""

    @classmethod
    def of(cls, by_seed: dict[int, float]) -> Self | None:
        values = list(by_seed.values())
        count = len(by_seed)
        if not values:
            return None
        cell = cls(fmean(values), n=count, by_seed=by_seed)
        if count > 1:
            cell.std = stdev(values)
        if count >= FEWEST:
            cell.interval = float(stdtrit(count - 1, 1 - LEVEL / 2)) * stdev(values) / math.sqrt(count)
        return cell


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
        seeds = [seed for seed in own.by_seed if seed in base.by_seed]
        return cls.tested({seed: own.by_seed[seed] - base.by_seed[seed] for seed in seeds})

    @classmethod
    def tested(cls, differences: dict[int, float]) -> Self | None:
        """Return the mean of paired differences, with its test if there are enough of them."""
        gap = cls.of(differences)
        if gap is None or gap.interval is None or gap.std is None:
            return gap
        if gap.std < NO_SPREAD:  # seeds that do not vary, as a probe's, are one run and no evidence
            gap.interval = None
        else:
            statistic = abs(gap.mean) * math.sqrt(len(differences)) / gap.std
            gap.p_value = float(2 * stdtr(len(differences) - 1, -statistic))
        return gap


def across(cells: Iterable[Cell | None], summary: Callable[[list[float]], float] = fmean) -> Cell | None:
    """Return the mean, or another summary, of these cells for each seed that all of them have."""
    values = [cell.by_seed if cell else {} for cell in cells]
    seeds = sorted(set.intersection(*map(set, values))) if values else []
    return Cell.of({seed: summary([by_seed[seed] for by_seed in values]) for seed in seeds})


def correct(differences: Sequence[Difference]) -> int:
    """Apply Holm's step-down correction, which needs no independence, and return the number of tests."""
    tests = [(gap.p_value, gap) for gap in differences if gap.p_value is not None]
    tests.sort(key=lambda test: test[0])
    highest = 0.0
    for rank, (p_value, gap) in enumerate(tests):
        highest = max(highest, min(1.0, (len(tests) - rank) * p_value))
        gap.p_corrected = highest
        gap.significant = highest < LEVEL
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
    """Over the domains, for the seeds that have them all. With the metric worst_domain, it is the worst of them."""
    difference: Difference | None = None
    """The mean minus the baseline's, paired by seed."""
    difference_over_domains: Difference | None = None
    """The same, paired by domain. Its interval is about other domains, and `difference`'s about other seeds."""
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
    further_columns: list[str] = field(default_factory=list)
    """The last of the columns, which are other sets that the runs were scored on, and have no part in the mean."""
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

    @property
    def domain_columns(self) -> list[str]:
        return [column for column in self.columns if column not in self.further_columns]

    @property
    def mean_key(self) -> str:
        """What a CSV and a DataFrame call the mean, which is never what they call a domain."""
        key = "worst" if self.metric == "worst_domain" else "mean"
        while key in self.columns:
            key += " of all"
        return key

    @property
    def shows_standard_error(self) -> bool:
        """Whether ± is the standard error as DomainBed takes it, and not the standard deviation."""
        return self.protocol.get("split") == "domainbed"

    def spread(self, cell: Cell) -> float | None:
        """Return what follows ± in a cell, and what a chart draws."""
        if cell.std is None or not cell.n or not self.shows_standard_error:
            return cell.std
        return cell.std * math.sqrt(cell.n - 1) / cell.n  # the population's deviation, over the root of n

    def mark_best(self) -> None:
        """Mark each column's best figure. A row that saw the target does not compete in a held-out table."""
        rows = [row for row in self.rows if self.protocol["saw_targets"] or not row.adaptation]
        choose = min if self.metric == "calibration_error" else max
        for column in zip(*([*row.cells.values(), row.mean] for row in rows), strict=True):
            cells = [cell for cell in column if cell]
            best = choose((round(100 * cell.mean, 1) for cell in cells), default=None)
            for cell in cells:
                cell.best = len(cells) > 1 and round(100 * cell.mean, 1) == best
