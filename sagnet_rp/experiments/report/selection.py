"""Choosing among the candidates of a grid or a search. A table and `sweep --keep winners` both choose here."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal

from sagnet_rp.datasets.splits import first_best
from sagnet_rp.errors import UserError
from sagnet_rp.experiments.report.results import StoredRun, key_of

Rule = Literal["source_validation", "leave_source_out", "oracle"]
STATEMENTS: dict[Rule, str] = {
    "source_validation": "source validation",
    "leave_source_out": "leaving one source out",
    "oracle": "the target itself (oracle)",
}
Scores = dict[str, dict[str, float]]
"""By domain, and then by metric."""


class Selector:
    """Scores one method's candidates by a rule, each by its own metric, whichever metric a table shows."""

    def __init__(self, rule: Rule, runs: Iterable[StoredRun]) -> None:
        """Among `runs` are those that held out a source for the sake of this choice."""
        self.rule = rule
        self.tuning_runs: dict[str, list[StoredRun]] = defaultdict(list)
        for run in runs:
            if run.is_for_tuning:
                self.tuning_runs[key_of([run.point, run.result.seed, run.marks.tuning_for])].append(run)

    def winner(self, candidates: Sequence[StoredRun], target: str = "") -> StoredRun | None:
        """Return the best candidate, or the earliest draw of equals. None of them may have what the rule needs."""
        runs = in_order(candidates)
        scores = {number: self.score(run, target) for number, run in enumerate(runs)}
        known = {number: score for number, score in scores.items() if score is not None}
        return runs[first_best(known)] if known else None

    def score(self, run: StoredRun, target: str) -> float | None:
        """Return what the rule judges a run by, or None where the runs that it needs are missing."""
        result = run.result
        if self.rule == "source_validation":
            return result.val_scores.get(result.selection_metric)
        if self.rule == "leave_source_out":
            return self._on_left_out_sources(run, self._best_step(run))
        scores = result.last_step["aside"] if result.last_step else run.scores
        return _by_metric({target: scores[target]}, result.selection_metric) if target in scores else None

    def shown(self, run: StoredRun) -> Scores:
        """Return the targets' scores at the step that the rule takes."""
        if run.further:
            return run.scores
        if self.rule == "oracle" and run.result.last_step:
            return run.result.last_step["target"]
        step = self._best_step(run) if self.rule == "leave_source_out" else None
        return run.scores if step is None else run.result.steps[step]

    def _tuning_runs_of(self, run: StoredRun) -> list[StoredRun]:
        seed = run.result.seed if run.marks.chosen_on is None else run.marks.chosen_on
        return self.tuning_runs[key_of([run.point, seed, run.result.targets])]

    def _on_left_out_sources(self, run: StoredRun, step: int | None) -> float | None:
        scores: Scores = {}
        for tuning_run in self._tuning_runs_of(run):
            scores |= tuning_run.scores if step is None else tuning_run.result.steps[step]
        return _by_metric(scores, run.result.selection_metric) if sorted(scores) == run.result.sources else None

    def _best_step(self, run: StoredRun) -> int | None:
        """Return the step at which the left-out sources score best, where all these runs have scored their steps."""
        steps = set(run.result.steps).intersection(*(one.result.steps for one in self._tuning_runs_of(run)))
        scores = {step: self._on_left_out_sources(run, step) for step in sorted(steps)}
        known = {step: score for step, score in scores.items() if score is not None}
        return first_best(known) if known and not run.further else None


def _by_metric(scores: Scores, metric: str) -> float:
    if metric == "worst_domain":
        return min(own["accuracy"] for own in scores.values())
    return fmean(own[metric] for own in scores.values())


def in_order(candidates: Iterable[StoredRun]) -> list[StoredRun]:
    return sorted(candidates, key=lambda run: (run.marks.draw or 0, key_of(run.point)))


def has_a_choice(run: StoredRun, rule: Rule) -> bool:
    """Whether the rule decides anything of this run's figures."""
    return run.is_candidate or (rule == "oracle" and run.result.last_step is not None)


def require_a_choice(runs: Sequence[StoredRun], rule: Rule) -> None:
    """Refuse a rule that would only put its name on figures that another rule chose."""
    if rule == "leave_source_out" and not any(run.is_for_tuning for run in runs):
        raise UserError(
            "--selection leave_source_out has nothing to choose by: no run here held out a source. "
            "`sweep --leave-source-out` adds those runs to a --grid or a --search"
        )
    if rule == "oracle" and not any(has_a_choice(run, rule) for run in runs):
        raise UserError(
            "--selection oracle has nothing to choose among: no run here is a candidate of a --grid or a --search, "
            "and none has scored its last step, as those on DomainBed's split do"
        )
