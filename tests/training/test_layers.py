import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sagnet_rp import load_model
from sagnet_rp.layers import DSU, Context, EFDMix, MixStyle

PAGE = (Path(__file__).parents[2] / "docs/algorithms.md").read_text()
CONTEXT = Context(torch.zeros(6), torch.arange(3).repeat_interleave(2))
PARTNERS = torch.tensor([2, 0, 5, 1, 3, 4])


def features():
    x = torch.randn(6, 3, 4, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return (x * torch.arange(1, 7).view(6, 1, 1, 1) + 1).requires_grad_()


def moments(x):
    return x.mean((2, 3), keepdim=True), (x.var((2, 3), keepdim=True) + 1e-5).sqrt()


def mixstyle(x, w):
    mean, std = moments(x.detach())
    return (x - mean) / std * (w * std + (1 - w) * std[PARTNERS]) + w * mean + (1 - w) * mean[PARTNERS]


def efdmix(x, w):
    rows = x.flatten(2)
    equal_rank = rows[PARTNERS].sort().values.gather(2, rows.argsort().argsort()).view_as(x)
    return x + (1 - w) * (equal_rank - x.detach())


def assert_same_with_gradient(ours, expected, x):
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in (ours, expected)))


@pytest.mark.parametrize(("layer", "equation"), [(MixStyle, mixstyle), (EFDMix, efdmix)])
def test_mixing_follows_its_equation(layer, equation):
    x, w = features(), torch.linspace(0, 1, 6, dtype=torch.float64).view(6, 1, 1, 1)
    assert_same_with_gradient(layer().mix(x, PARTNERS, w), equation(x, w), x)


def test_dsu_follows_its_equation():
    x = features()
    mean, std = moments(x)
    torch.manual_seed(0)
    new_mean, new_std = (m + torch.randn_like(m) * (m.var(0) + 1e-5).sqrt() for m in (mean, std))
    torch.manual_seed(0)
    assert_same_with_gradient(DSU().perturb(x, CONTEXT), (x - mean) / std * new_std + new_mean, x)


def test_a_layer_acts_with_its_probability_and_can_pair_across_domains(monkeypatch):
    drawn = []
    monkeypatch.setattr(MixStyle, "mix", lambda self, x, partners, own: drawn.append(partners))
    torch.manual_seed(0)
    layer = MixStyle(p=0.25, partner="other_domain")
    for _ in range(400):
        layer(torch.empty(6, 1, 1, 1), CONTEXT)
    assert 75 < len(drawn) < 125 and (CONTEXT.domains[torch.stack(drawn)] != CONTEXT.domains).all()


@pytest.fixture
def coral(tmp_path, monkeypatch):
    """The two files of the docs page, in the current folder."""
    monkeypatch.chdir(tmp_path)
    section = PAGE.partition("## A layer")[2]
    for name, language in (("coral.py", "python"), ("my_coral.yaml", "yaml")):
        Path(name).write_text(re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1])
    return Path("coral.py")


def test_the_pages_loss_is_coral(coral):
    x, context = torch.randn(8, 3), Context(torch.zeros(8), torch.arange(2).repeat_interleave(4))
    runpy.run_path(str(coral))["Coral"](weight=2)(x, context)
    a, b = x.numpy().reshape(2, 4, 3)
    expected = ((a.mean(0) - b.mean(0)) ** 2).mean() + ((np.cov(a.T) - np.cov(b.T)) ** 2).mean()
    assert context.losses["layers/coral"].item() == pytest.approx(2 * expected, rel=1e-5)


def test_the_pages_layer_trains_and_edited_code_is_never_pooled(cli, tiny, coral):
    def train(out, *flags):
        return cli("train", "-c", "my_coral.yaml", tiny, "--out", out, "--json", *flags)

    assert train("runs/a").json["method"] == "my_coral"
    assert EventAccumulator("runs/a/tensorboard").Reload().Scalars("loss/layers/coral")[0].value > 0
    train("idle", "--layers.coral.args.weight=0")
    assert not torch.equal(*(load_model(run).backbone.conv1[0].weight for run in ("runs/a", "idle")))

    coral.write_text(coral.read_text().replace("square()", "abs()"))
    assert "layers.coral changed" in train("runs/a").err
    train("runs/b", "--seed=1")

    coral.write_text("raise SystemExit('opening a run imported its layer')")
    rows = json.loads(cli("report", "runs", "--json").out)["tables"][0]["rows"]
    assert len(rows) == 2 and all("layers.coral.class.sha256=" in row["label"] for row in rows)
    assert cli("evaluate", "runs/a").status == 0


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("class=gone.py:Coral", "cannot load 'gone.py:Coral'"),
        ("class=torch.nn.ReLU", "no subclass of sagnet_rp.Layer"),
        ("args.wieght=1", "Coral takes weight"),
        ("strides=3", "choose from 2, 4, 8, 16, 32"),
    ],
)
def test_a_mistake_names_the_setting(cli, tiny, coral, flag, message):
    failed = cli("train", "-c", "my_coral.yaml", tiny, f"--layers.coral.{flag}", "--out", "run")
    assert failed.status == 2 and "layers.coral." in failed.err and message in failed.err and not Path("run").exists()
