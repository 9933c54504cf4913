from itertools import product

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cosine
from scipy.stats import norm

from sagnet_rp.analysis.domain_gap import a_distance, domain_error
from sagnet_rp.analysis.readouts import bootstrap_interval, count_triplets, decide, shape_share, wilson_interval
from sagnet_rp.datasets.benchmarks import CATEGORIES


def test_a_decision_is_the_highest_mean_probability():
    logits = 2 * torch.randn(300, 1000, generator=torch.Generator().manual_seed(0))
    probabilities = logits.double().softmax(1).numpy()
    means = np.stack([probabilities[:, members].mean(1) for members in CATEGORIES.values()], axis=1)
    assert decide(logits, list(CATEGORIES.values())).tolist() == means.argmax(1).tolist()


def test_a_confident_class_outside_the_categories_does_not_erase_them():
    assert decide(torch.tensor([[0.0, 1.0, 5000.0]]), [[0], [1]]).tolist() == [1]


def test_the_interval_is_wilsons():
    z, n, p = norm.ppf(0.975), 908, 186 / 908
    centre, half = p + z**2 / (2 * n), z * (p * (1 - p) / n + z**2 / (4 * n**2)) ** 0.5
    assert wilson_interval(186, 722) == pytest.approx(np.array([centre - half, centre + half]) / (1 + z**2 / n))


def test_no_decision_gives_no_bias():
    assert shape_share(0, 0) is wilson_interval(0, 0) is bootstrap_interval(np.zeros(3), np.zeros(3)) is None


def test_the_bootstrap_gains_no_confidence_from_an_images_repeated_decisions():
    shape = np.repeat([1, 0], [150, 350])
    assert bootstrap_interval(100 * shape, 100 * (1 - shape)) == pytest.approx(wilson_interval(150, 350), abs=0.006)


IMAGES = [(s, t, f"{s}{m}", f"{t}{n}") for s, t, m, n in product("abc", "abc", (1, 2), (1, 2))]


def test_triplets_are_counted_as_three_loops_would():
    embeddings = torch.randn(len(IMAGES), 5, generator=torch.Generator().manual_seed(0)).double()
    expected = np.zeros((len(IMAGES), 3), int)
    for (i, a), (j, s), (k, t) in product(
        [entry for entry in enumerate(IMAGES) if entry[1][0] != entry[1][1]], repeat=3
    ):
        if a[2] == s[2] and a[1] != s[1] and a[3] == t[3] and a[0] != t[0]:
            nearer = cosine(embeddings[i], embeddings[j]) < cosine(embeddings[i], embeddings[k])
            expected[i] += [nearer, not nearer, 1]
    assert expected.sum(0).min() > 0
    assert (count_triplets(embeddings, *zip(*IMAGES, strict=True)) == expected).all()


@pytest.mark.parametrize(("weights", "wins"), [((1, 0), [96, 0]), ((0, 1), [0, 96]), ((0, 0), [0, 0])])
def test_an_embedding_of_one_cue_wins_every_triplet_and_a_constant_none(weights, wins):
    codes = [
        [weight * (image[cue] == name) for cue, weight in enumerate(weights) for name in "abc"] for image in IMAGES
    ]
    assert count_triplets(torch.tensor(codes) + 0.1, *zip(*IMAGES, strict=True)).sum(0).tolist() == [*wins, 96]


@pytest.mark.parametrize("shift", [0, 1, 2, 12])
def test_the_error_between_two_gaussians_is_bayes(shift):
    first, second = np.random.default_rng(0).normal(size=(2, 2000, 4))
    second[:, 0] += shift
    error = domain_error(first, second)
    assert error == pytest.approx(norm.cdf(-shift / 2), abs=0.025)
    assert a_distance(error) == pytest.approx(4 * norm.cdf(shift / 2) - 2, abs=0.1)


def test_neither_imbalance_nor_memorising_looks_like_a_gap():
    generator = np.random.default_rng(0)
    error = domain_error(generator.normal(size=(150, 400)), generator.normal(size=(1500, 400)))
    assert error == pytest.approx(0.5, abs=0.08)


def test_the_scale_of_the_features_does_not_matter():
    first, second = np.random.default_rng(0).normal(size=(2, 100, 8))
    assert domain_error(first / 1000, (second + 0.5) / 1000) == domain_error(first, second + 0.5)
