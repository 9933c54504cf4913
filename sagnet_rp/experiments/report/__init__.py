"""`report`: from run folders to the tables of a paper."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from sagnet_rp.datasets.dataset import plain_name
from sagnet_rp.errors import UserError, about, first_few
from sagnet_rp.experiments.report.building import Layout, make_tables
from sagnet_rp.experiments.report.formats import WRITERS, Report
from sagnet_rp.experiments.report.published import Published
from sagnet_rp.experiments.report.results import StoredRun, as_ablation, find_runs, scored_later
from sagnet_rp.experiments.report.rows import further_scores
from sagnet_rp.experiments.report.selection import Rule, require_a_choice
from sagnet_rp.files.figures import MAKER
from sagnet_rp.files.formats import RECORD
from sagnet_rp.files.writing import check_outputs, write_text
from sagnet_rp.runs.result import RESULT, SCORES

Metric = Literal["accuracy", "balanced_accuracy", "macro_f1", "worst_domain", "auc", "calibration_error"]
SUFFIXES = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".json": "json"}
CHARTS = (".png", ".pdf", ".svg")


def report(
    *paths: str | Path,
    baseline: str | None = None,
    published: str | Path | bool | None = None,
    selection: Rule = "source_validation",
    metric: Metric = "accuracy",
    targets: str | Sequence[str] = (),
    columns: str | Sequence[str] = (),
    seen_in_tuning: str | Sequence[str] = (),
    side_by_side: bool = False,
    candidates: bool = True,
    names: Mapping[str, str] | None = None,
    latex_names: bool = False,
    label: str | None = None,
    caption: str | None = None,
    ablation: bool = False,
    out: str | Path | Sequence[str | Path] = (),
    chart: str | Path | None = None,
) -> Report:
    """Return the tables of every finished run below `paths`: a row a method, a column a held-out domain.

    Args:
        paths: Folders that hold runs at any depth, or result files.
        baseline: The method that comes first, and from which the others' paired differences are taken.
        published: Figures to stand beside: `pacs` (or True), `domainbed`, or a CSV.
        selection: What chooses among the candidates of a grid or a search.
        metric: The score in the cells.
        targets: The held-out domains to show; by default those that any run has.
        columns: Other sets that `evaluate` has scored the runs on, by the name of their folder or CSV.
        seen_in_tuning: Columns to mark as no clean test.
        side_by_side: Let runs with other backbones, input sizes or lengths share a table, labelled.
        candidates: Show each candidate's validation score.
        names: Display names of methods and columns.
        latex_names: Take `names` as LaTeX, and do not escape them there.
        label: The LaTeX label.
        caption: The LaTeX caption, as plain text.
        ablation: Show each point of a grid as a row, instead of choosing among them.
        out: Files to write: .md, .tex, .csv or .json.
        chart: An image to draw: .png, .pdf or .svg.
    """
    require_known("--selection", [selection], get_args(Rule))
    require_known("--metric", [metric], get_args(Metric))
    if label is not None and not re.fullmatch(r"[\w:./+-]+", label, re.ASCII):
        raise UserError(f"--label {label!r}: use letters, digits and : . / + - _ only")
    figures = published_figures(published)
    runs = find_runs([Path(path).expanduser() for given in paths for path in several(given)])
    files = [_output("--out", path, SUFFIXES, runs, figures) for path in several(out)]
    image = _output("--chart", chart, CHARTS, runs, figures) if chart else None
    runs = [as_ablation(run) for run in runs] if ablation else runs
    further = _further_columns(runs, several(columns))
    runs += [run for run in scored_later(runs) if run.further and run.further.data_name not in several(columns)]
    _require_figures(runs, selection, metric)

    targets = [plain_name(name) for name in several(targets)]
    require_known("--targets", targets, {name for run in runs for name in (*run.protocol["domains"], *run.scores)})
    names = {plain_name(name): shown for name, shown in (names or {}).items()}
    layout = Layout(selection, metric, baseline, targets, bool(figures), side_by_side, names, further)
    tables = make_tables(runs, layout)
    if not tables:
        raise UserError(f"--targets: no finished run holds out {', '.join(targets)}")

    shown = {column for table in tables for column in table.columns}
    marked = [plain_name(name) for name in several(seen_in_tuning)]
    require_known("--seen-in-tuning", marked, shown)
    require_known("--names", names, shown | {run.result.method for run in runs})
    for number, table in enumerate(tables, 1):
        table.seen_in_tuning = [name for name in table.columns if name in marked]
        table.label = label and (f"{label}-{number}" if number > 1 else label)
        table.show_candidates, table.caption = candidates, caption
        table.latex_names = [*names.values()] if latex_names else []
        table.headings |= {column: names[column] for column in table.columns if column in names}
    if figures:
        figures.add_to(tables)
    for path in files:
        write_text(path, WRITERS[SUFFIXES[path.suffix.lower()]](tables))
    if image:
        from sagnet_rp.experiments.report.chart import draw_chart

        draw_chart(tables, image)
    return Report(tables)


def _further_columns(runs: list[StoredRun], asked: list[str]) -> list[str]:
    """Return the columns of the sets that were asked for. A set of several domains has one for each."""
    known = sorted({column for run in runs for column in further_scores(run)}) if asked else []
    require_known("--columns", asked, {*known, *(column.partition("/")[0] for column in known)})
    domains = {domain for run in runs for domain in run.protocol["domains"]}
    if taken := [name for name in asked if name in domains and name in known]:
        raise UserError(f"--columns: {taken[0]!r} is the name of a domain too. Score it from a folder of another name")
    return [column for name in asked for column in known if name in (column, column.partition("/")[0])]


def _require_figures(runs: list[StoredRun], selection: Rule, metric: str) -> None:
    scores = [own for run in runs if not run.is_for_tuning for own in run.scores.values()]
    if not scores:
        raise UserError("found no finished run with a held-out domain")
    if metric != "worst_domain" and not any(metric in own for own in scores):
        raise UserError(f"--metric {metric}: no run here has this score. Runs from version 0.3.0 on have it")
    require_a_choice(runs, selection)


def published_figures(name: str | Path | bool | None) -> Published | None:
    return Published("pacs" if name is True else name) if name else None


def several(given: Any) -> list[Any]:
    """Return a list, where one value stands for a list of it."""
    return list(given) if isinstance(given, Collection) and not isinstance(given, str | Mapping) else [given]


def require_known(flag: str, given: Collection[str], known: Collection[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise UserError(f"{flag}: no {unknown[0]!r}; choose from {first_few(sorted(known), 40).replace('; ', ', ')}")


def _output(
    flag: str, name: str | Path, suffixes: Collection[str], runs: list[StoredRun], figures: Published | None
) -> Path:
    """Return the path of an output, and refuse a file that the report reads or that belongs to a run."""
    path = Path(name).expanduser()
    place = path.resolve()
    if place.name in (RESULT, RECORD) or (place.parent.name == SCORES and (place.parents[1] / RESULT).exists()):
        raise UserError(f"{flag} {path} would be taken for a run's result: choose another name")
    mark = {".csv": "table,method,column", ".json": '"tables"'}.get(path.suffix.lower(), "")
    with about(flag):
        check_outputs(
            [path],
            [*(run.path for run in runs), *([figures.path] if figures else [])],
            suffixes,
            MAKER if flag == "--chart" else mark,
        )
    return path
