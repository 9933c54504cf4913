"""Choosing among a grid's settings, apart for each column and seed."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from sagnet_rp.experiments.reporting.runs import Run

Rule = Literal["source_validation", "leave_source_out", "oracle"]
STATEMENTS: dict[Rule, str] = {
    "source_validation": "source validation",
    "leave_source_out": "leaving one source out",
    "oracle": "the target itself (oracle)",
}


def choose(candidates: Sequence[Run], target: str, metric: str, rule: Rule, inner: Sequence[Run]) -> Run | None:
    """The best by `rule`. None if no candidate has the runs that the rule needs."""
    if not candidates[0].point:
        return candidates[0]
    scores = [(_score(run, target, metric, rule, inner), run) for run in candidates]
    scored = [(score, run) for score, run in scores if score is not None]
    return max(scored, key=lambda pair: pair[0])[1] if scored else None


def _score(run: Run, target: str, metric: str, rule: Rule, inner: Sequence[Run]) -> float | None:
    result = run.result
    if rule == "oracle":
        return result.target_scores[target][metric]
    if rule == "source_validation":
        return result.val_scores[result.selection_metric]
    held_out = {
        source: scores[metric]
        for other in inner
        if (other.point, other.result.seed, other.parsed.sweep.tuning_for) == (run.point, result.seed, result.targets)
        for source, scores in other.result.target_scores.items()
    }
    return fmean(held_out.values()) if sorted(held_out) == result.sources else None
