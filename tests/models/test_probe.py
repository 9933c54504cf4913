import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy, normalize

from sagnet_rp.models.probe import Anchor, Examples, Probe, fit_probe
from sagnet_rp.runs.config import run_settings
from sagnet_rp.training.probe import choose_penalty


@pytest.fixture
def examples():
    """Uneven domains and classes, far from the origin."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.multinomial(torch.tensor([0.6, 0.3, 0.1]), 150, replacement=True, generator=generator)
    centres, noise = (torch.randn(count, 8, generator=generator, dtype=torch.float64) for count in (3, 150))
    return Examples(5 + 0.5 * centres[labels] + noise, labels, (torch.arange(150) >= 100).long())


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("penalty", [0.01, 10])
def test_without_a_start_it_is_logistic_regression(examples, penalty, balanced):
    x, y, domains = (part.numpy() for part in (examples.features, examples.labels, examples.domains))
    same = (domains[:, None] == domains) & ((y[:, None] == y) | (not balanced))
    scale = 100 / np.linalg.norm(x, axis=1).mean()
    oracle = LogisticRegression(C=1 / (2 * penalty), tol=1e-10, solver="newton-cg")
    oracle.fit(scale * x, y, sample_weight=1 / same.sum(1) / (6 if balanced else 2))
    found = fit_probe(examples, 3, penalty, balance_classes=balanced)(examples.features).softmax(1)
    np.testing.assert_allclose(found.detach(), oracle.predict_proba(scale * x), atol=2e-3)


def test_with_a_start_the_objective_is_stationary_and_a_strong_penalty_keeps_the_start(examples):
    torch.manual_seed(0)
    projection, text = torch.randn(5, 8).double(), normalize(torch.randn(3, 5)).double()
    probe = Probe(examples[examples.domains == 0], 3, Anchor(100 * text, torch.zeros(3).double(), projection))
    x, y = examples.features[:100], examples.labels[:100]
    z = x @ projection.T / (x @ projection.T).norm(dim=1).mean()
    torch.testing.assert_close(probe.fit(1e9)(x), 100 * z @ text.T, atol=1e-3, rtol=0)

    weight = (probe.solve(3.0)[0] / 100).requires_grad_()
    (cross_entropy(100 * z @ weight.T, y) + 3.0 * (weight - text).square().sum()).backward()
    assert weight.grad.abs().max() < 2e-3 < 0.1 < (weight - text).abs().max()


def test_views_train_as_further_examples_of_their_image(examples):
    views = examples.features[:, None] + torch.tensor([1.0, -2.0])[:, None] * examples.labels[:, None, None]
    rows = torch.cat([examples.features, *views.unbind(1)])
    listed = fit_probe(Examples(rows, examples.labels.repeat(3), examples.domains.repeat(3)), 3, 1)
    viewed = fit_probe(Examples(examples.features, examples.labels, examples.domains, views), 3, 1)
    torch.testing.assert_close(viewed(rows).softmax(1), listed(rows).softmax(1), atol=2e-3, rtol=0)


def choose(examples, classes, penalties, start=None, val=None, metric="accuracy", balance_classes=False, cache=False):
    data = {"balance_classes": balance_classes, "cache": "auto" if cache else "none"}
    settings = run_settings(["probe"], {"model.probe.penalties": penalties, "selection.metric": metric, "data": data})
    return choose_penalty(examples, classes, settings, start, val)


def test_leaving_a_source_out_distrusts_a_shortcut_that_validation_rewards():
    """The start reads the true but noisy feature. The other feature tells the class too, in each source differently."""
    torch.manual_seed(0)
    labels, domains = torch.arange(800) % 2, torch.arange(800) // 400
    sign = 2.0 * labels - 1
    features = torch.stack([sign + torch.randn(800), 3 * sign * (1 - 2 * domains) + 0.1 * torch.randn(800)], 1)
    examples, start = Examples(features, labels, domains), Anchor(torch.tensor([[-1.0, 0], [1, 0]]), torch.zeros(2))
    penalty, scores = choose(examples, 2, [0.01, 1e6], start)
    assert penalty == 1e6 and scores[0.01] < 0.1 < 0.8 < scores[1e6]
    one = examples[domains == 0]
    assert choose(one[:200], 2, [0.01, 1e6], start, val=one[200:])[0] == 0.01
    assert choose(examples, 2, [1e8, 1e9], start)[0] == 1e9  # a tie


def test_a_choice_is_made_once_for_the_same_question(monkeypatch, empty_cache):
    torch.manual_seed(0)
    labels, domains = torch.arange(60) % 2, torch.arange(60) // 30
    features = torch.randn(60, 4) + labels[:, None]
    asked = {"examples": Examples(features, labels, domains), "classes": 2, "penalties": [0.1, 1e3]}
    changes = [
        {},
        {"examples": Examples(features.flip(0), labels, domains)},
        {"examples": Examples(features, labels.sort().values.roll(15), domains)},
        {"examples": Examples(features, labels, domains, views=torch.randn(60, 1, 4))},
        {"start": Anchor(torch.randn(2, 4), torch.zeros(2))},
        {"penalties": [0.1, 10.0]},
        {"metric": "worst_domain"},
        {"balance_classes": True},
    ]
    fresh = [choose(**asked | change) for change in changes]
    assert [choose(**asked | change, cache=True) for change in changes] == fresh
    monkeypatch.setattr(Probe, "fit", lambda *_: pytest.fail("a probe was fitted again"))
    assert [choose(**asked | change, cache=True) for change in changes] == fresh
