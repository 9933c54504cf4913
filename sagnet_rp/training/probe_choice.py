"""Choosing a probe's penalty by leaving one source out.

Validation pictures resemble the training ones, and so favour the weakest penalty, which does worst on a new domain.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sagnet_rp import __version__
from sagnet_rp.models.feature_store import FeatureStore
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
    cache: bool = False,
) -> Choice:
    """Ties go to the stronger. A single domain is scored on `val`, and without that gets the middle candidate.

    With `cache` the scores are kept beside the features, since every seed and method of a sweep asks for the same.
    """
    candidates = sorted({*penalties}, reverse=True)
    domains = examples.domains.unique().tolist()
    if len(candidates) == 1 or (len(domains) == 1 and val is None):
        return Choice(candidates[len(candidates) // 2], {})

    def score(_: object) -> Tensor:
        confusions: list[dict[str, Tensor]] = [{} for _ in candidates]
        for domain in domains:
            left_out = examples.domains == domain
            train, test = (examples, val) if len(domains) == 1 and val else (examples[~left_out], examples[left_out])
            probe = Probe(train, classes, start, balance_classes)
            for penalty, found in zip(candidates, confusions, strict=True):
                predictions = probe.fit(penalty, TOLERANCE)(test.features).argmax(1)
                found[str(domain)] = confusion_matrix(predictions, test.labels, classes)
        return torch.tensor([[summary_scores(found)[metric] for found in confusions]], dtype=torch.float64)

    store = FeatureStore({"penalties": candidates, "by": [__version__, classes, balance_classes, metric]}, cache)
    (row,) = store.fetch([_digest(examples, val, start)], score, "Choosing the penalty").tolist()
    scores = dict(zip(candidates, row, strict=True))
    return Choice(max(candidates, key=lambda penalty: round(scores[penalty], 9)), scores)


def _digest(*parts: Examples | Anchor | None) -> str:
    digest = hashlib.sha256()
    for part in parts:
        for tensor in vars(part).values() if part else [None]:
            digest.update(repr(None if tensor is None else tensor.shape).encode())
            digest.update(b"" if tensor is None else tensor.numpy(force=True).tobytes())
    return digest.hexdigest()
