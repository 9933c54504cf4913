"""One method's row: which run stands in each cell for each seed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from sagnet_rp.experiments.report.results import StoredRun, key_of, scored_later
from sagnet_rp.experiments.report.selection import Rule, Selector, in_order
from sagnet_rp.experiments.report.table import Cell, Row, Trial, across


class Position(NamedTuple):
    column: str
    target: str
    seed: int


@dataclass
class Winners:
    """The run that a row shows at each position, and how it was chosen."""

    runs: dict[Position, StoredRun] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def make_row(
    runs: Sequence[StoredRun], label: str, columns: list[str], further: list[str], rule: Rule, metric: str
) -> tuple[Row, list[str]]:
    """Return the row of these runs, which share a recipe, and warnings about those that are missing or repeated."""
    first = runs[0]
    selector = Selector(rule, runs)
    by_position, warnings = _by_position(runs, columns)
    if first.is_candidate:
        winners = _choose(label, by_position, selector)
    else:
        winners = Winners({position: among[0] for position, among in by_position.items()})

    score = "accuracy" if metric == "worst_domain" else metric
    cells = {column: _cell(winners, column, selector, score) for column in columns}
    mean = across(cells.values(), min if metric == "worst_domain" else fmean)
    cells |= {column: _further_cell(winners, column, score) for column in further}
    row = Row(label, first.result.method, cells, mean, candidates=winners.trials, setup=first.setup)
    row.checkpoint = first.result.selection
    row.web_trained = first.web_trained
    row.adaptation = first.adaptation
    if first.is_candidate:
        shown = sorted(winners.runs.items())
        row.chosen = [{"column": at.column, "seed": at.seed, "settings": run.point} for at, run in shown]
    return row, warnings + winners.warnings


def _cell(winners: Winners, column: str, selector: Selector, score: str) -> Cell | None:
    by_seed, warnings = {}, []
    for position, run in sorted(winners.runs.items()):
        if position.column == column and score in (scores := selector.shown(run)[position.target]):
            by_seed[position.seed] = scores[score]
            warnings += [f"seed {position.seed}: {text}" for text in run.result.warnings]
    if cell := Cell.of(by_seed):
        cell.warnings = warnings
    return cell


def _further_cell(winners: Winners, column: str, score: str) -> Cell | None:
    """Return the mean score of each seed's runs on another set. A seed counts once all its runs are scored on it."""
    by_seed: dict[int, dict[object, float | None]] = defaultdict(dict)
    for position, run in winners.runs.items():
        by_seed[position.seed][run.path] = further_scores(run).get(column, {}).get(score)
    means = {}
    for seed, by_run in sorted(by_seed.items()):
        known = [value for value in by_run.values() if value is not None]
        if len(known) == len(by_run):
            means[seed] = fmean(known)
    return Cell.of(means)


def further_scores(run: StoredRun) -> dict[str, dict[str, float]]:
    """Return the scores that `evaluate` kept, by the set's name or, of a set with several domains, by set/domain."""
    found = {}
    for later in scored_later([run]):
        assert later.further
        name = later.further.data_name
        for domain, scores in later.scores.items():
            found[name if len(later.scores) == 1 else f"{name}/{domain}"] = scores
    return found


def _by_position(runs: Sequence[StoredRun], columns: list[str]) -> tuple[dict[Position, list[StoredRun]], list[str]]:
    """Return the different candidates at each position, and a warning for each run that repeats another."""
    found: dict[Position, dict[str, StoredRun]] = defaultdict(dict)
    warnings = []
    for run in runs:
        for target, scores in {} if run.is_for_tuning else run.scores.items():
            position = Position(run.column(target), target, run.result.seed)
            key = key_of([run.point, run.marks.chosen_on] if run.is_candidate else None)
            first = found[position].setdefault(key, run)
            if (first.path, first.scores[target]) != (run.path, scores):
                warnings.append(f"{run.path} repeats {first.path}, and is left out.")
    shown = {position: in_order(among.values()) for position, among in found.items() if position.column in columns}
    return dict(sorted(shown.items(), key=lambda item: item[0])), warnings


def _choose(label: str, found: dict[Position, list[StoredRun]], selector: Selector) -> Winners:
    """Return each position's winner. A seed that ran no search of its own takes the settings that won on another."""
    searched = {}
    for position, runs in found.items():
        if own := [run for run in runs if run.marks.chosen_on is None]:
            searched[position] = own
    candidates = [run for runs in searched.values() for run in runs]
    if any(run.marks.draw for run in candidates):  # each seed draws anew
        expected = max(map(len, searched.values()))
    else:
        expected = len({key_of(run.point) for run in candidates})

    winners = Winners()
    for position, runs in searched.items():
        column, target, seed = position
        best = selector.winner(runs, target)
        for run in runs:
            trial = Trial(column, seed, run.marks.draw, run.point, selector.score(run, target), run is best)
            winners.trials.append(trial)
        if best is None:
            winners.warnings.append(f"{label}, {column}, seed {seed}: it lacks the runs of `sweep --leave-source-out`.")
            continue
        winners.runs[position] = best
        if len(runs) < expected:
            winners.warnings.append(f"{label}, {column}, seed {seed}: chosen among {len(runs)} of {expected} settings.")

    for position, runs in found.items():
        if position in searched:
            continue
        origin = position._replace(seed=runs[-1].marks.chosen_on or 0)
        won = winners.runs.get(origin) if origin in searched else runs[-1]
        if same := [run for run in runs if won and run.point == won.point]:
            winners.runs[position] = same[0]
        else:
            where = f"{label}, {position.column}, seed {position.seed}"
            winners.warnings.append(
                f"{where}: it did not run the settings that win on seed {origin.seed}, and is left out."
            )
    return winners
