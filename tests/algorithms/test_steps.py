"""Three steps of each algorithm, through the training module, against DomainBed's weights or a plain transcription."""

import copy
import json
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from pytorch_lightning import Trainer
from scipy.optimize import brentq
from scipy.stats import norm
from torch import nn
from torch.nn.functional import cross_entropy, normalize, softplus
from torch.utils.data import DataLoader

from sagnet_rp import SagNet, algorithms
from sagnet_rp.algorithms.base import Batch, Output, TargetBatch
from sagnet_rp.algorithms.eqrm import kernel_quantile
from sagnet_rp.errors import UserError
from sagnet_rp.runs.config import run_settings
from sagnet_rp.training.module import TrainingModule

RATE, SOURCES, SHARE, CLASSES, CHANNELS = 0.1, 3, 6, 3, 5
DOMAINS = torch.arange(SOURCES).repeat_interleave(SHARE)


class Perceptron(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(4, CHANNELS), nn.Tanh(), nn.Linear(CHANNELS, CLASSES))
        self.double()

    def get_classifier(self):
        return self[3]

    def embed(self, images):
        return self[1](images.flatten(1)).tanh()


def fit(backbone, algorithm, images, labels, pixels=None, target=None, **changes):
    sgd = {"name": "sgd", "lr": RATE, "momentum": 0, "weight_decay": 0, "schedule": "constant"}
    chosen = {"optimizer": sgd, "trainer.max_steps": len(images), "model.freeze_norm": True}
    network = SagNet(backbone, sr=False, style_head=False)
    settings = run_settings(["erm", chosen], changes)
    module = TrainingModule(network, settings, None, algorithm, SOURCES, preprocessing=pixels).double()
    batches = [(x, y, DOMAINS, number) for number, (x, y) in enumerate(zip(images, labels, strict=True))]
    if target is not None:
        module._algorithms_batch = lambda *given, own=module._algorithms_batch: replace(own(*given), target=target)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="cpu", max_steps=len(batches), enable_model_summary=False, **quiet)
    trainer.fit(module, DataLoader(batches, batch_size=None))
    return module


def descend(loss, parameters, rate=RATE):
    parameters = list(parameters)
    gradients = torch.autograd.grad(loss, parameters, retain_graph=True)
    return [(parameter, parameter.detach() - rate * g) for parameter, g in zip(parameters, gradients, strict=True)]


def apply(moves):
    for parameter, value in moves:
        parameter.data = value


def assert_same(ours, theirs):
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()), atol=1e-10, rtol=0)


@pytest.fixture
def problem():
    torch.manual_seed(0)
    images = torch.randn(3, SOURCES * SHARE, 4, 1, 1).double() + DOMAINS[:, None, None, None] / 2
    return Perceptron(), images, torch.randint(CLASSES, (3, SOURCES * SHARE))


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("ERM", {}),
        ("GroupDRO", {"sources": SOURCES}),
        ("IRM", {"warmup": 0}),
        ("VREx", {"warmup": 0}),
        ("SD", {}),
        ("CORAL", {}),
        ("MMD", {}),
        ("RSC", {}),
    ],
)
def test_three_steps_reach_domainbeds_weights(shared, name, given):
    stored = json.loads((shared / "data" / "algorithm-steps.json").read_text())

    def weights(entry):
        return [torch.tensor(entry[key], dtype=torch.float64) for key in ("w1", "b1", "w2", "b2")]

    backbone, after = Perceptron(), stored["after"][name]
    apply(zip(backbone.parameters(), weights(stored["start"]), strict=True))
    images = torch.tensor(stored["x"], dtype=torch.float64).flatten(1, 2)[..., None, None]
    fit(backbone, getattr(algorithms, name)(**given, **after["args"]), images, torch.tensor(stored["y"]).flatten(1))
    torch.testing.assert_close(list(backbone.parameters()), weights(after), atol=1e-7, rtol=0)


def test_fishr_matches_the_variances_of_gradients_taken_one_by_one(problem):
    backbone, images, labels = problem
    plain, history = copy.deepcopy(backbone), [0] * SOURCES
    for step, (x, y) in enumerate(zip(images, labels, strict=True)):
        losses, variances = cross_entropy(plain(x), y, reduction="none"), []
        for source in range(SOURCES):
            rows = []
            for loss in losses[source == DOMAINS]:
                gradients = torch.autograd.grad(loss, list(plain[3].parameters()), create_graph=True)
                rows.append(torch.cat([gradient.flatten() for gradient in gradients]))
            smoothed = 0.9 * history[source] + 0.1 * torch.stack(rows).var(0, correction=0)
            history[source] = smoothed.detach()
            variances.append(smoothed / 0.1)
        penalty = sum(((v - sum(variances) / SOURCES) ** 2).mean() for v in variances) / SOURCES
        apply(descend(losses.mean() + (50 if step else 0) * penalty, plain.parameters()))
    fit(backbone, algorithms.Fishr(SOURCES, CLASSES, CHANNELS, weight=50, ema=0.9), images, labels)
    assert_same(backbone, plain)


@pytest.mark.parametrize("conditional", [False, True])
def test_the_discriminator_descends_its_loss_and_the_features_climb_it(problem, conditional):
    backbone, images, labels = problem
    ours = algorithms.CDANN(SOURCES, CHANNELS, CLASSES, 3) if conditional else algorithms.DANN(SOURCES, CHANNELS, 3)
    plain, theirs = copy.deepcopy(backbone), copy.deepcopy(ours).double()
    first, second, third = (part for part in theirs.modules() if isinstance(part, nn.Linear))
    assert first.out_features == second.out_features == 256
    for x, y in zip(images, labels, strict=True):
        z = plain.embed(x) + (theirs.embedding(y) if conditional else 0)
        losses = cross_entropy(third(second(first(z).relu()).relu()), DOMAINS, reduction="none")
        domain = sum(losses[y == label].mean() for label in y.unique()) / CLASSES if conditional else losses.mean()
        risk = cross_entropy(plain(x), y)
        apply(descend(risk - 3 * domain, plain.parameters()) + descend(domain, theirs.parameters()))
    fit(backbone, ours, images, labels)
    assert_same(backbone, plain)
    assert_same(ours, theirs)


def test_miro_matches_a_transcription_on_a_resnet(problem):
    backbone = timm.create_model("test_resnet", num_classes=CLASSES).double().eval()
    images, labels = torch.randn(3, SOURCES * SHARE, 3, 32, 32).double(), problem[2]
    plain, start = copy.deepcopy(backbone), copy.deepcopy(backbone)
    ours = algorithms.MIRO(copy.deepcopy(backbone), weight=0.5)
    raws = [raw.detach().double().requires_grad_() for raw in ours.parameters()]
    assert [float(softplus(raw.detach()).mean()) + 1e-5 for raw in raws] == pytest.approx([0.1] * 5)
    for x, y in zip(images, labels, strict=True):
        loss = cross_entropy(plain(x), y)
        maps = [network.forward_intermediates(x, intermediates_only=True) for network in (plain, start)]
        maps = [[plain.maxpool(stem), *stages] for stem, *stages in maps]
        for f, f0, raw in zip(*maps, raws, strict=True):
            variance = softplus(raw)[:, None, None] + 1e-5
            loss = loss + 0.5 * ((f - f0.detach()) ** 2 / variance + variance.log()).mean() / 2
        apply(descend(loss, plain.parameters()) + descend(loss, raws, 10 * RATE))
    fit(backbone, ours, images, labels)
    assert_same(backbone, plain)
    torch.testing.assert_close(list(ours.parameters()), raws, atol=1e-10, rtol=0)


def test_miro_takes_a_vits_patch_embedding_and_its_quarters():
    with torch.device("meta"):
        assert list(algorithms.MIRO(timm.create_model("vit_tiny_patch16_224")).cuts) == [0, 3, 6, 9, 12]


@pytest.mark.parametrize("sources", [1, 2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_mixup_blends_each_source_with_one_other_by_one_weight(sources, seed):
    torch.manual_seed(seed)
    count, seen = sources * SHARE, {}
    labels, logits = torch.randint(CLASSES, (count,)), torch.randn(count, CLASSES).double()
    domains = torch.arange(sources).repeat_interleave(SHARE)

    def network(images, labels):
        seen["blend"] = images.flatten(1)
        return Output(logits, None, {})

    batch = Batch(torch.eye(count).double()[..., None, None], labels, domains, sources, 0, 1, label_smoothing=0.1)
    loss = algorithms.Mixup(CLASSES, alpha=5)(batch, network)["content"]
    blend = seen["blend"]  # entry i, j: how much of image j is in input i
    pairs = [cross_entropy(logits, label.expand(count), reduction="none", label_smoothing=0.1) for label in labels]
    torch.testing.assert_close(loss, (blend * torch.stack(pairs, 1)).sum(1).mean())
    torch.testing.assert_close(blend.sum(1), torch.ones(count).double())
    assert 0 < blend.diagonal().min() < 1
    if sources > 1:
        partners = (blend - blend.diagonal().diag()).argmax(1)
        assert sorted(partners.tolist()) == list(range(count))
        assert (domains[partners] != domains).all()
        for per_image in (domains[partners], blend.diagonal()):
            assert (batch.by_source(per_image).diff() == 0).all()
        assert all(a != b for a, b in combinations(blend.diagonal()[::SHARE], 2))


def test_a_penalty_jumps_to_its_weight_and_adam_starts_afresh(problem):
    backbone, images, labels = problem
    plain = copy.deepcopy(backbone)
    for step, (x, y) in enumerate(zip(images, labels, strict=True)):
        if step < 2:
            adam = torch.optim.Adam(plain.parameters(), RATE)
        risks = torch.stack([cross_entropy(plain(x[d == DOMAINS]), y[d == DOMAINS]) for d in range(SOURCES)])
        plain.zero_grad()
        (risks.mean() + (30 if step else 1) * ((risks - risks.mean()) ** 2).mean()).backward()
        adam.step()
    adamw = {"optimizer.name": "adamw", "optimizer.momentum": 0.9}
    fit(backbone, algorithms.VREx(weight=30, warmup=1 / 3), images, labels, **adamw)
    assert_same(backbone, plain)


def test_mmd_keeps_its_accuracy_in_float32_on_long_features():
    torch.manual_seed(0)
    features, labels = 10 + torch.randn(SOURCES * SHARE, 2048), torch.zeros_like(DOMAINS)
    parts = features.double().chunk(SOURCES)

    def kernel(a, b):
        distances = ((a[:, None] - b) ** 2).sum(2)
        return sum((-g * distances).exp() for g in (0.001, 0.01, 0.1, 1, 10, 100, 1000)).mean()

    expected = sum(kernel(a, a) + kernel(b, b) - 2 * kernel(a, b) for a, b in combinations(parts, 2)) / 3
    batch = Batch(features, labels, DOMAINS, SOURCES, 0, 1)
    found = algorithms.MMD()(batch, lambda images: Output(images, images, {}))["mmd"]
    assert float(found) == pytest.approx(float(expected), rel=1e-5)


def test_irm_refuses_one_image_a_source():
    batch = Batch(torch.zeros(2, 4), torch.zeros(2).long(), torch.arange(2), 2, 0, 1)
    with pytest.raises(UserError, match=r"data\.per_domain"):
        algorithms.IRM()(batch, None)


@pytest.mark.parametrize("asked", ["miro", {"algorithm": "miro"}])
def test_miro_freezes_batch_norm(asked):
    settings = run_settings(["pacs/erm", "cpu", asked])
    assert settings.model.freeze_norm and settings.optimizer.lr == 5e-5


def gradients_of(model, x, y):
    return torch.autograd.grad(cross_entropy(model(x), y), [*model.parameters()])


def moved_by(model, steps):
    other = copy.deepcopy(model)
    apply((weight, weight.detach() + step) for weight, step in zip(other.parameters(), steps, strict=True))
    return other


def test_mldg_adds_the_gradient_after_a_fresh_adams_step(problem):
    backbone, images, labels = problem
    plain = copy.deepcopy(backbone)
    for step, (x, y) in enumerate(zip(images, labels, strict=True)):
        total = [0] * 4
        for i in range(SOURCES):
            own, other = i == DOMAINS, (i + 1 + step % 2) % SOURCES == DOMAINS
            inner = copy.deepcopy(plain)
            cross_entropy(inner(x[own]), y[own]).backward()
            torch.optim.Adam(inner.parameters(), lr=RATE).step()
            parts = zip(total, inner.parameters(), gradients_of(inner, x[other], y[other]), strict=True)
            total = [so_far + (weight.grad + 0.7 * outer) / SOURCES for so_far, weight, outer in parts]
        plain = moved_by(plain, [-RATE * gradient for gradient in total])
    fit(backbone, algorithms.MLDG(weight=0.7), images, labels)
    assert_same(backbone, plain)


def test_sagm_averages_the_gradients_here_and_uphill(problem):
    backbone, images, labels = problem
    plain = copy.deepcopy(backbone)
    for x, y in zip(images, labels, strict=True):
        first = gradients_of(plain, x, y)
        length = sum((g**2).sum() for g in first) ** 0.5
        second = gradients_of(moved_by(plain, [0.2 * g / length - 0.03 * g for g in first]), x, y)
        plain = moved_by(plain, [-RATE * (a + b) / 2 for a, b in zip(first, second, strict=True)])
    fit(backbone, algorithms.SAGM(rho=0.2, alpha=0.03), images, labels)
    assert_same(backbone, plain)


def test_fact_matches_numpys_fourier_mix_and_a_plain_teacher(problem, monkeypatch):
    backbone, _, labels = problem
    pixels, partners = torch.rand(3, 18, 1, 2, 2).double(), torch.arange(18).roll(5)
    shares = torch.rand(18, 1, 1, 1).double()
    plain, teacher = copy.deepcopy(backbone), copy.deepcopy(backbone)
    for step, (p, y) in enumerate(zip(pixels, labels, strict=True)):
        spectra = np.fft.fft2(p.numpy())
        amplitudes = (1 - shares.numpy()) * abs(spectra) + shares.numpy() * abs(spectra)[partners]
        mixed = torch.tensor(np.fft.ifft2(amplitudes * np.exp(1j * np.angle(spectra))).real.clip(0, 1))
        loss = 0
        for seen, twin in [(p, mixed), (mixed, p)]:
            logits, taught = plain((seen - 0.5) / 0.25), (teacher((twin - 0.5) / 0.25).detach() / 3).softmax(1)
            divergence = (taught * (taught.log() - (logits / 3).log_softmax(1))).sum(1).mean()
            loss += cross_entropy(logits, y) / 2 + 2 * np.exp(-5 * (1 - step / 3) ** 2) * divergence
        apply(descend(loss, plain.parameters()))
        share = [1, 0.5, 0.4][step]  # an equal average, until the decay asks for more
        pairs = zip(teacher.parameters(), plain.parameters(), strict=True)
        apply([(old, ((1 - share) * old + share * new).detach()) for old, new in pairs])

    monkeypatch.setattr(torch, "randperm", lambda *_, **__: partners)
    monkeypatch.setattr(torch, "rand_like", lambda _: shares)
    fact, known = algorithms.FACT(decay=0.6, temperature=3, warmup=1), SimpleNamespace(mean=[0.5], std=[0.25])
    module = fit(backbone, fact, (pixels - 0.5) / 0.25, labels, known)
    assert_same(backbone, plain)
    assert_same(module.teacher, teacher)


@pytest.fixture
def unlabelled():
    return torch.randn(4, 4, 1, 1, generator=torch.Generator().manual_seed(1)).double() + 2


def test_coral_takes_the_target_as_one_more_domain(problem, unlabelled):
    backbone, images, labels = problem
    plain = copy.deepcopy(backbone)
    for x, y in zip(images, labels, strict=True):
        pairs = [*combinations([*plain.embed(x).chunk(SOURCES), plain.embed(unlabelled)], 2)]
        gaps = [((a.mean(0) - b.mean(0)) ** 2).mean() + ((a.T.cov() - b.T.cov()) ** 2).mean() for a, b in pairs]
        apply(descend(cross_entropy(plain(x), y) + sum(gaps) / len(gaps), plain.parameters()))
    fit(backbone, algorithms.CORAL(), images, labels, target=TargetBatch(unlabelled, None))
    assert_same(backbone, plain)


@pytest.mark.parametrize("name", ["DANN", "CDAN"])
def test_an_adversary_tells_the_target_from_the_sources_with_a_rising_weight(problem, unlabelled, name):
    backbone, images, labels = problem
    ours = getattr(algorithms, name)(SOURCES + 1, CHANNELS, *([CLASSES] if name == "CDAN" else []))
    plain, theirs = copy.deepcopy(backbone), copy.deepcopy(ours).double()
    for step, (x, y) in enumerate(zip(images, labels, strict=True)):
        domain = 0
        for number, part in enumerate([*x.chunk(SOURCES), unlabelled]):
            z = plain.embed(part)
            z = torch.einsum("nf,nc->nfc", z, plain(part).softmax(1).detach()).flatten(1) if name == "CDAN" else z
            domain += cross_entropy(theirs.discriminator(z), torch.full((len(z),), number)) / (SOURCES + 1)
        weight = 2 / (1 + np.exp(-10 * step / 3)) - 1
        moves = descend(cross_entropy(plain(x), y) - weight * domain, plain.parameters())
        apply(moves + descend(domain, theirs.parameters()))
    fit(backbone, ours, images, labels, target=TargetBatch(unlabelled, None))
    assert_same(backbone, plain)
    assert_same(ours, theirs)


def test_mmes_classifier_raises_the_entropy_that_its_features_lower(problem, unlabelled):
    backbone, images, labels = problem
    plain, shots = copy.deepcopy(backbone), torch.tensor([2])
    plain[3].bias.data.zero_()
    for x, y in zip(images, labels, strict=True):
        logits = normalize(plain.embed(torch.cat([x, unlabelled]))) @ plain[3].weight.T / 0.05
        risk = cross_entropy(logits[:-3], torch.cat([y, shots]))
        entropy = torch.distributions.Categorical(logits=logits[-3:]).entropy().mean()
        apply(descend(risk + 0.1 * entropy, plain[1].parameters()) + descend(risk - 0.1 * entropy, [plain[3].weight]))
    fit(backbone, algorithms.MME(), images, labels, target=TargetBatch(unlabelled, shots))
    assert_same(backbone, plain)


def test_fish_moves_part_of_the_way_to_where_a_step_on_each_source_leads(problem):
    backbone, images, labels = problem
    plain = copy.deepcopy(backbone)
    for x, y in zip(images, labels, strict=True):
        inner = copy.deepcopy(plain)
        for own_x, own_y in zip(x.chunk(SOURCES), y.chunk(SOURCES), strict=True):
            apply(descend(cross_entropy(inner(own_x), own_y), inner.parameters()))
        apply([(p, (0.7 * p + 0.3 * q).detach()) for p, q in zip(plain.parameters(), inner.parameters(), strict=True)])
    fit(backbone, algorithms.Fish(0.3), images, labels)
    assert_same(backbone, plain)


def test_eqrms_quantile_and_its_gradient_are_those_of_the_root():
    def root(risks):
        bandwidth = 1.06 * risks.std(ddof=1) * len(risks) ** -0.2
        return brentq(lambda x: norm.cdf(x, risks, bandwidth).mean() - 0.75, -9, 9, xtol=1e-14)

    risks = torch.tensor([0.3, 1.1, 0.6], dtype=torch.float64, requires_grad=True)
    (found := kernel_quantile(risks, 0.75)).backward()
    values = risks.detach().numpy()
    slopes = [(root(values + step) - root(values - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert [found.item(), *risks.grad.tolist()] == pytest.approx([root(values), *slopes], abs=1e-6)
