"""From the runs of one method to its row."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from sagnet_rp.experiments.reporting.cells import Candidate, Cell, Row
from sagnet_rp.experiments.reporting.choice import Judge, Rule, in_order
from sagnet_rp.experiments.reporting.runs import Run, key_of

Place = tuple[str, str, int]
"""A column, its target and a seed."""


def make_row(runs: Sequence[Run], label: str, columns: list[str], rule: Rule, metric: str, notes: list[str]) -> Row:
    """Whatever a reader should know of it is added to `notes`."""
    first = runs[0]
    row = Row(label, first.result.method, {}, None, setup=first.setup, checkpoint=first.result.selection)
    row.web_trained, row.adaptation = first.web_trained, first.adaptation
    picked: dict[str, dict[int, Run]] = {column: {} for column in columns}
    values: dict[str, dict[int, float]] = {column: {} for column in columns}
    found = {place: among for place, among in sorted(_by_place(runs, notes).items()) if place[0] in picked}
    winners = _choose(row, found, Judge(rule, metric, runs), notes) if first.parsed.sweep.grid else None
    for (column, target, seed), among in found.items():
        if run := among[0] if winners is None else winners.get((column, target, seed)):
            picked[column][seed], values[column][seed] = run, run.scores[target][metric]
            row.chosen += [] if winners is None else [{"column": column, "seed": seed, "settings": run.point}]
    for column in columns:
        row.cells[column] = cell = Cell.of(values[column])
        if cell:
            cell.warnings = [f"seed {n}: {text}" for n, run in picked[column].items() for text in run.result.warnings]
    seeds = sorted(set.intersection(*(set(by_seed) for by_seed in values.values())))
    row.mean = Cell.of({seed: fmean(by_seed[seed] for by_seed in values.values()) for seed in seeds})
    return row


def _by_place(runs: Sequence[Run], notes: list[str]) -> dict[Place, list[Run]]:
    found: dict[Place, dict[str, Run]] = defaultdict(dict)
    for run in (run for run in runs if not run.parsed.sweep.tuning_for):
        for target, scores in run.scores.items():
            key = key_of([run.point, run.parsed.sweep.chosen_on])
            first = found[run.column(target), target, run.result.seed].setdefault(key, run)
            if first is not run and (first.path, first.scores[target]) != (run.path, scores):
                notes.append(f"{run.path} repeats {first.path}, and is left out.")
    return {place: in_order(among.values()) for place, among in found.items()}


def _choose(row: Row, found: dict[Place, list[Run]], judge: Judge, notes: list[str]) -> dict[Place, Run]:
    """The winner of each place. A seed that ran no search of its own takes the settings that won on another."""
    searched = {place: [run for run in runs if run.parsed.sweep.chosen_on is None] for place, runs in found.items()}
    points = {key_of(run.point) for runs in searched.values() for run in runs}
    drawn = any(run.parsed.sweep.draw for runs in searched.values() for run in runs)  # each seed draws anew
    expected = max(map(len, searched.values())) if drawn else len(points)
    winners: dict[Place, Run] = {}
    for (column, target, seed), runs in sorted(found.items(), key=lambda item: not searched[item[0]]):
        where = f"{row.label}, {column}, seed {seed}"
        if own := searched[column, target, seed]:
            best = judge.winner(own, target)
            row.candidates += [
                Candidate(column, seed, run.parsed.sweep.draw, run.point, judge.score(run, target), run is best)
                for run in own
            ]
            if best is None:
                notes.append(f"{where}: it lacks the runs of `sweep --leave-source-out`.")
            elif len(own) < expected:
                notes.append(f"{where}: chosen among {len(own)} of {expected} settings.")
        else:
            origin = column, target, runs[-1].parsed.sweep.chosen_on or 0
            won = winners.get(origin) if searched.get(origin) else runs[-1]
            best = next((run for run in runs if won and run.point == won.point), None)
            if best is None:
                notes.append(f"{where}: it did not run the settings that win on seed {origin[2]}, and is left out.")
        if best:
            winners[column, target, seed] = best
    return winners
