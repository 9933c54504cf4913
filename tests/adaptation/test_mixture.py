"""The fit to a site, on Gaussian features whose classes and shift are known."""

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from sagnet_rp.adaptation.mixture import fit_to_site
from sagnet_rp.models.statistics import class_statistics, discriminant, fit_discriminant

CLASSES, WIDTH = 4, 24
MEANS = 3.2 * torch.eye(CLASSES, WIDTH)


def features(labels, seed, offset=0.0, scale=1.0):
    noise = torch.randn(len(labels), 1, WIDTH, generator=torch.Generator().manual_seed(seed))
    return scale * MEANS[labels, None] + noise + offset


@pytest.fixture(scope="module")
def model():
    labels = torch.arange(800) % CLASSES
    given = features(labels, 0), labels, 0 * labels, CLASSES
    return fit_discriminant(*given), class_statistics(*given)


def accuracies(head, statistics, views, labels, given=None):
    fitted, _ = fit_to_site(head, statistics, views, torch.full_like(labels, -1) if given is None else given)
    return [float((one(views[:, 0]).argmax(1) == labels).double().mean()) for one in (head, fitted)]


def test_the_discriminant_gives_the_gaussians_posterior():
    rng = np.random.default_rng(0)
    means, factor, points = rng.normal(size=(3, 5)), rng.normal(size=(5, 5)), rng.normal(size=(7, 5))
    covariance = factor @ factor.T + np.eye(5)
    densities = np.stack([multivariate_normal(mean, covariance).pdf(points) for mean in means], 1)
    head = discriminant(torch.tensor(means), torch.tensor(covariance), shrinkage=0)
    np.testing.assert_allclose(head(torch.tensor(points)).softmax(1), densities / densities.sum(1, keepdims=True))


def test_a_sources_offset_is_no_part_of_the_covariance():
    labels, domains = torch.arange(2000) % CLASSES, torch.arange(2000) // 1000
    found = class_statistics(features(labels, 0, offset=5.0 * domains[:, None, None]), labels, domains, CLASSES)
    torch.testing.assert_close(found.covariance, torch.eye(WIDTH), atol=0.12, rtol=0)


def test_an_offset_is_found_without_labels(model):
    labels = torch.arange(400) % CLASSES
    before, after = accuracies(*model, features(labels, 1, offset=MEANS[0] * 0.8), labels)
    assert before < 0.8 and after > 0.93


@pytest.mark.parametrize("has_statistics", [True, False])
@pytest.mark.parametrize("counts", [[100] * 4, [360, 20, 10, 10], [0, 0, 400, 0]], ids=["even", "nine in ten", "one"])
def test_no_mix_of_classes_costs_a_point(model, counts, has_statistics):
    labels = torch.arange(CLASSES).repeat_interleave(torch.tensor(counts))
    before, after = accuracies(model[0], model[1] if has_statistics else None, features(labels, 2, 0.1), labels)
    assert after > before - 0.01


def test_a_site_whose_classes_lie_close_together_does_not_collapse_into_one(model):
    labels = torch.arange(200) % CLASSES
    before, after = accuracies(*model, features(labels, 3, offset=0.3 * MEANS[1], scale=0.3), labels)
    assert before < 0.6 and after > before - 0.02


def test_a_few_labels_teach_a_class_that_has_moved(model):
    labels = torch.arange(400) % CLASSES
    views = features(labels, 4)
    views[labels == 3] += MEANS[0] - MEANS[3] + 5 * torch.eye(WIDTH)[-1]
    before, after = accuracies(*model, views, labels, torch.where(torch.arange(400) < 20, labels, -1))
    assert before < 0.78 and after > 0.92
