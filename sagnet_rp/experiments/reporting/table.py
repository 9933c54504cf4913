"""What `report` and `sweep` give back. Both show themselves in a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sagnet_rp.experiments.reporting import formats
from sagnet_rp.experiments.reporting.cells import Row
from sagnet_rp.experiments.reporting.choice import Rule
from sagnet_rp.settings.loading import Tree

if TYPE_CHECKING:
    from pandas import DataFrame


class _Shown:
    def _tables(self) -> Sequence["Table"]:
        raise NotImplementedError

    def to_markdown(self) -> str:
        return formats.markdown(self._tables())

    def to_latex(self) -> str:
        return formats.latex(self._tables())

    def to_dataframe(self, long: bool = False) -> "DataFrame":
        """Means as fractions: a row a method, and a column a held-out domain. Several tables are stacked by title.

        With `long` it has a line for each cell and each difference, with every figure and mark, as the CSV does.
        """
        import pandas

        tables = self._tables()
        if long or not tables:
            return pandas.DataFrame(formats.records(tables), columns=formats.FIELDS)
        frames = [
            pandas.DataFrame(
                [[cell.mean if cell else None for cell in (*row.cells.values(), row.mean)] for row in table.rows],
                index=pandas.Index([row.label for row in table.rows], name="method"),
                columns=[*table.columns, "mean"],
                dtype=float,
            )
            for table in tables
        ]
        titles = [table.title for table in tables]
        return frames[0] if len(frames) == 1 else pandas.concat(frames, keys=titles, names=["table"])

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_html_(self) -> str | None:
        return formats.html(self._tables())


@dataclass(repr=False)
class Table(_Shown):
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

    def _tables(self) -> Sequence["Table"]:
        return [self]


@dataclass(repr=False)
class Report(_Shown):
    """One table for each protocol among the runs."""

    tables: list[Table]

    def _tables(self) -> Sequence[Table]:
        return self.tables
