"""Choosing a probe's penalty by leaving one source out.

Validation pictures resemble the training ones, and so favour the weakest penalty, which does worst on a new domain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagnet_rp.models.probe import Anchor, Examples, Probe
from sagnet_rp.training.scores import confusion_matrix, summary_scores

TOLERANCE = 1e-5
"""Enough to settle all but the closest predictions, at about half the cost of a final fit's."""


class Choice(NamedTuple):
    penalty: float
    scores: dict[float, float]
    """Each candidate's score on the sources that were left out. Empty where there was nothing to choose."""


@torch.no_grad()
def choose_penalty(
    examples: Examples,
    classes: int,
    penalties: Sequence[float],
    start: Anchor | None = None,
    balance_classes: bool = False,
    metric: str = "accuracy",
    val: Examples | None = None,
) -> Choice:
    """Ties go to the stronger. A single domain is scored on `val`, and without that gets the middle candidate."""
    candidates = sorted({*penalties}, reverse=True)
    domains = examples.domains.unique().tolist()
    if len(candidates) == 1 or (len(domains) == 1 and val is None):
        return Choice(candidates[len(candidates) // 2], {})
    confusions: dict[float, dict[str, Tensor]] = {penalty: {} for penalty in candidates}
    for domain in domains:
        left_out = examples.domains == domain
        train, test = (examples, val) if len(domains) == 1 and val else (examples[~left_out], examples[left_out])
        probe = Probe(train, classes, start, balance_classes)
        for penalty in candidates:
            predictions = probe.fit(penalty, TOLERANCE)(test.features).argmax(1)
            confusions[penalty][str(domain)] = confusion_matrix(predictions, test.labels, classes)
    scores = {penalty: summary_scores(found)[metric] for penalty, found in confusions.items()}
    return Choice(max(candidates, key=lambda penalty: round(scores[penalty], 9)), scores)
