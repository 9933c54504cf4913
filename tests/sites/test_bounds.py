"""Promises under seeded simulations of how people work. A promise at 90% confidence may be false one time in ten."""

import numpy as np
import pytest

from sagnet_rp.sites.bounds import (
    finding_threshold,
    first_threshold,
    images_needed,
    labels_needed,
    log_wealth,
    safe_threshold,
)
from sagnet_rp.sites.draws import audit_order
from sagnet_rp.sites.site import Site, SiteImage

RISKS = {"flat": lambda u: 0.052 + 0 * u, "rising": lambda u: 0.3 * u**3, "falling": lambda u: 0.2 * (1 - u) ** 4}
"""The chance of a mistake, for an image at the place u among the site's, from the surest to the least sure."""


def promised(confidences, wrong, groups=None, looks=None):
    groups = np.arange(len(wrong)) if groups is None else groups
    first = first_threshold(confidences, groups, np.zeros(len(wrong)) if looks is None else looks, 0.05, 0.9)
    return None if first is None else safe_threshold(confidences, wrong, groups, first, 0.05, 0.9)


def test_the_wealth_is_the_mean_of_four_likelihood_ratios():
    ratios = [(q / 0.05) ** 3 * ((1 - q) / 0.95) ** 197 for q in (0, 0.01, 0.02, 0.03)]
    assert log_wealth(np.arange(200) < 3, np.arange(200), 1, 0.05) == pytest.approx(np.log(np.mean(ratios)))


def test_the_labels_that_five_per_cent_takes():
    needed = images_needed(400, 1, 0.05, 0.9)
    assert [needed[errors] for errors in (0, 1, 2, 3, 5, 10)] == [59, 114, 149, 184, 249, 400]
    assert [promised(np.linspace(1, 0.9, n), np.zeros(n, bool)) for n in (58, 59)] == [None, 0.9]
    assert 59 <= labels_needed(np.ones(30), np.zeros(30, bool), np.arange(30), None, 0.05, 0.9) <= 100
    assert labels_needed(np.linspace(1, 0.5, 80), np.arange(80) % 3 == 0, np.arange(80), 0.6, 0.05, 0.9) is None


def test_ties_are_accepted_together():
    assert promised(np.ones(100), np.arange(100) >= 60) is None


@pytest.mark.parametrize("risk", RISKS.values(), ids=RISKS)
def test_labelling_more_until_it_passes_breaks_no_more_promises_than_allowed(risk):
    rng, places, made, broken = np.random.default_rng(0), np.linspace(0, 1, 2000), 0, 0
    for _ in range(200):
        drawn = rng.random(600)
        wrong, looks = rng.random(600) < risk(drawn), np.arange(600) // 60
        for count in range(60, 601, 60):
            if (least := promised(1 - drawn[:count] / 10, wrong[:count], looks=looks[:count])) is not None:
                made += 1
                broken += risk(places[1 - places / 10 >= least]).mean() > 0.05
                break
    assert broken <= 0.12 * 200 and made > 0


def test_large_groups_that_are_harder_get_their_full_weight():
    """300 patients have 2 easy images, and 10 have 60 of which a fifth are wrong."""
    groups = np.repeat(np.arange(310), [2] * 300 + [60] * 10)
    wrong = (groups >= 300) & (np.arange(len(groups)) % 5 == 0)
    images = {str(row): SiteImage(path="", group=f"p{group}") for row, group in enumerate(groups)}
    made, shares = 0, []
    for seed in range(60):
        rows = np.array(audit_order(Site(id="", name="", root="", seed=seed, images=images))[:200], int)
        shares.append(np.mean(groups[rows] >= 300))
        made += promised(np.ones(200), wrong[rows], groups[rows]) is not None
    assert np.mean(shares) == pytest.approx(0.5, abs=0.04) and made <= 6


def test_a_bound_on_misses_holds_at_every_look():
    rng, broken, made = np.random.default_rng(0), 0, 0
    for _ in range(200):
        scores = rng.random(300)  # so a threshold is the share that it misses
        found = [finding_threshold(scores[:count], np.arange(count), 0.05, 0.9) for count in range(60, 301, 40)]
        made += found[-1] is not None
        broken += max(filter(None, found)) > 0.05
    assert broken <= 0.12 * 200 and made == 200
