import numpy as np
import pytest
import torch
from scipy.stats import binomtest, mannwhitneyu

from sagnet_rp.evaluation.intervals import auc_interval, exact_interval, paired_interval
from sagnet_rp.evaluation.metrics import auc
from sagnet_rp.sites.figures import class_figures


@pytest.mark.parametrize(("right", "count"), [(0, 9), (1, 1), (37, 80), (200, 200)])
def test_intervals_are_scipys(right, count):
    assert exact_interval(right, count, 0.9) == pytest.approx(tuple(binomtest(right, count).proportion_ci(0.9)))


def test_the_paired_interval_covers_the_difference():
    draws = np.random.default_rng(0).multinomial(80, [0.15, 0.05, 0.8], 1000)
    covered = [low <= 0.1 <= high for low, high in (paired_interval(gain, loss, 80, 0.9) for gain, loss, _ in draws)]
    assert 0.87 < np.mean(covered) < 0.95


def test_the_auc_is_mann_and_whitneys_and_its_interval_covers_the_truth():
    rng, is_positive, covered = np.random.default_rng(0), np.arange(100) < 20, []
    for _ in range(300):
        scores = (rng.normal(size=100) + 2 * is_positive).round(1)
        area = auc(torch.tensor(scores), torch.tensor(is_positive))
        assert area == pytest.approx(mannwhitneyu(scores[:20], scores[20:]).statistic / 1600)
        low, high = auc_interval(area, 20, 80, 0.9)
        covered.append(low <= 0.9214 <= high)
    assert 0.87 < np.mean(covered) < 0.99


def test_a_classs_figures_follow_from_its_counts_and_bayes_rule():
    labels = np.repeat([1, 1, 0, 0], [36, 14, 45, 5])
    logits = torch.eye(2)[np.repeat([1, 0, 0, 1], [36, 14, 45, 5])]
    found = class_figures(logits, labels, np.arange(100), 1, 0.9, np.array([0.9, 0.1]))
    assert (found.sensitivity.accuracy, found.specificity.accuracy) == (0.72, 0.9)
    assert found.positive_predictive_value.value == pytest.approx(0.072 / (0.072 + 0.09))
    assert found.negative_predictive_value.value == pytest.approx(0.81 / (0.81 + 0.028))
