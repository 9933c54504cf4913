import numpy as np
import pytest
from scipy.stats import binomtest

from sagnet_rp.evaluation.bounds import exact_interval, labels_needed, paired_interval, safe_threshold


@pytest.mark.parametrize(("right", "count"), [(0, 9), (1, 1), (37, 80), (200, 200)])
def test_intervals_are_scipys(right, count):
    assert exact_interval(right, count, 0.9) == pytest.approx(tuple(binomtest(right, count).proportion_ci(0.9)))


def test_it_takes_45_flawless_images_to_promise_five_per_cent():
    found = [safe_threshold(np.linspace(1, 0.9, n), np.zeros(n, bool), 0.05, 0.9) for n in (44, 45)]
    assert found == [None, 0.9] and 45 <= labels_needed(np.ones(30), np.zeros(30, bool), 0.05, 0.9) <= 80
    assert labels_needed(np.linspace(1, 0.5, 80), np.arange(80) % 3 == 0, 0.05, 0.9) is None


def test_ties_are_accepted_together():
    assert safe_threshold(np.ones(100), np.arange(100) >= 60, 0.05, 0.9) is None


@pytest.mark.parametrize("count", [60, 200])
@pytest.mark.parametrize(
    "risk",
    [lambda u: 0.052 + 0 * u, lambda u: 0.5 * u**3, lambda u: 0.2 * (1 - u) ** 4],
    ids=["flat", "rising", "falling"],
)
def test_a_promise_is_broken_no_more_often_than_allowed(count, risk):
    rng, places, broken, made = np.random.default_rng(0), np.linspace(0, 1, 2000), 0, 0
    for _ in range(300):
        drawn = rng.random(count)
        if (least := safe_threshold(1 - drawn / 5, rng.random(count) < risk(drawn), 0.05, 0.9)) is not None:
            made, broken = made + 1, broken + (risk(places[1 - places / 5 >= least]).mean() > 0.05)
    assert broken <= 0.13 * 300 and (made or count < 200)


def test_the_paired_interval_covers_the_difference():
    draws = np.random.default_rng(0).multinomial(80, [0.15, 0.05, 0.8], 1000)
    covered = [low <= 0.1 <= high for low, high in (paired_interval(gain, loss, 80, 0.9) for gain, loss, _ in draws)]
    assert 0.87 < np.mean(covered) < 0.95
