"""Choosing among the candidates of a grid or a search, apart for each column and seed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal

from sagnet_rp.experiments.reporting.runs import Run, key_of

Rule = Literal["source_validation", "leave_source_out", "oracle"]
STATEMENTS: dict[Rule, str] = {
    "source_validation": "source validation",
    "leave_source_out": "leaving one source out",
    "oracle": "the target itself (oracle)",
}


class Judge:
    """Scores one method's candidates by a rule. Among `runs` are those that held out a source for that purpose."""

    def __init__(self, rule: Rule, metric: str, runs: Iterable[Run]) -> None:
        self.rule, self.metric = rule, metric
        self.held_out: dict[str, dict[str, float]] = defaultdict(dict)
        for run in runs:
            if tuned_for := run.parsed.sweep.tuning_for:
                scores = {source: scores[metric] for source, scores in run.scores.items()}
                self.held_out[key_of([run.point, run.result.seed, tuned_for])] |= scores

    def score(self, run: Run, target: str) -> float | None:
        """None where the runs that the rule needs are missing."""
        result = run.result
        if self.rule == "oracle":
            return run.scores[target][self.metric]
        if self.rule == "source_validation":
            return result.val_scores[result.selection_metric]
        held_out = self.held_out[key_of([run.point, result.seed, result.targets])]
        return fmean(held_out.values()) if sorted(held_out) == result.sources else None

    def winner(self, candidates: Sequence[Run], target: str) -> Run | None:
        """A tie goes to the earliest draw."""
        scores = [(self.score(run, target), run) for run in in_order(candidates)]
        scored = [(score, run) for score, run in scores if score is not None]
        return max(scored, key=lambda pair: pair[0])[1] if scored else None


def in_order(candidates: Iterable[Run]) -> list[Run]:
    return sorted(candidates, key=lambda run: (run.parsed.sweep.draw or 0, key_of(run.point)))
