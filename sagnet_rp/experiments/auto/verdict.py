"""From a finished comparison to the winner, the estimate, and the reasons to doubt it."""

from collections.abc import Iterator, Sequence

import torch

from sagnet_rp.data.dataset import ROLES
from sagnet_rp.errors import first_few
from sagnet_rp.experiments.auto.nested import Comparison, Confusions
from sagnet_rp.experiments.auto.result import Estimate
from sagnet_rp.settings.loading import Tree
from sagnet_rp.training.doubts import is_near_chance
from sagnet_rp.training.scores import domain_scores, summary_scores

FEW_PICTURES = 100
NAMES_FALL_SHORT = 0.25  # of the winner's score


def verdict(comparison: Comparison, named: Sequence[str]) -> Tree:
    """Keys of `auto.json`. `named` are the candidates that start from the class names."""
    confusions, chosen = comparison.nested()
    by_domain = {domain: domain_scores(counts)["accuracy"] for domain, counts in confusions.items()}
    scores, worst = summary_scores(confusions), min(by_domain, key=by_domain.__getitem__)
    estimate = Estimate(
        accuracy=scores["accuracy"],
        balanced_accuracy=scores["balanced_accuracy"],
        worst=by_domain[worst],
        worst_domain=worst,
        best=max(by_domain.values()),
        by_domain=by_domain,
        chosen={domain: chosen[domain].candidate for domain in by_domain},
    )
    one_site = len(by_domain) == 1 or all(domain.lower() in ROLES for domain in by_domain)  # such as train and val
    return {
        "winner": comparison.best().candidate,
        "estimate": None if one_site else estimate,
        "same_site_accuracy": estimate.accuracy if one_site else None,
        "sources": list(by_domain),
        "metric": comparison.metric,
        "warnings": [*_doubts(comparison, confusions), *_about_names(comparison, named)],
    }


def _doubts(comparison: Comparison, confusions: Confusions) -> Iterator[str]:
    parts, balanced = comparison.parts, summary_scores(confusions)["balanced_accuracy"]
    chance = 1 / int(torch.stack([*confusions.values()]).sum((0, 2)).count_nonzero())
    if is_near_chance(balanced, chance):
        yield (
            f"The estimate is near chance: its balanced accuracy is {balanced:.1%}, where guessing gives {chance:.1%}. "
            "Check the labels, and that each class looks alike in every domain"
        )
    if few := [f"{name} has {int(counts.sum())}" for name, counts in confusions.items() if counts.sum() < FEW_PICTURES]:
        yield f"An accuracy on under {FEW_PICTURES} pictures can be off by ten points or more: {first_few(few)}"
    if parts.copies:
        yield f"{parts.copies} pictures are not scored, because the model would have learnt from a copy of each"
    if parts.copied:
        yield f"The estimate is too high: every picture of {first_few(parts.copied)} has a copy among the others"


def _about_names(comparison: Comparison, named: Sequence[str]) -> Iterator[str]:
    """Under its strongest penalty, a probe is little more than the class names."""
    for name in named:
        options = [option for option in comparison.outcomes if option.candidate == name and option.penalty]
        if options and comparison.score(options[0]) < (1 - NAMES_FALL_SHORT) * comparison.score(comparison.best()):
            yield (
                f"The class names tell {name} little. If the classes have everyday names, "
                "give each as --model.text.names.CLASS 'its name'"
            )
