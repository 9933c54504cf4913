import copy
import importlib
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
import timm
import torch
from pytorch_lightning import Callback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from sagnet_rp import Algorithm, Layer, SagNet, UserError, load_model, train
from sagnet_rp.layers.sources import sources_of
from sagnet_rp.runs.config import run_settings
from sagnet_rp.runs.trainer import fit, make_trainer
from sagnet_rp.training.fine_tuning import FineTuning
from sagnet_rp.training.module import TrainingModule
from sagnet_rp.training.pipeline import start_model
from sagnet_rp.training.plan import RunPlan

PAGE = (Path(__file__).parents[2] / "docs/algorithms.md").read_text()
CLASS, NOTEBOOK, *_ = re.findall("```python\n(.*?)```", PAGE, re.DOTALL)
SHORT = {"trainer": {"max_steps": 2}}


def same_weights(*runs):
    first, second = (load_model(run).state_dict() for run in runs)
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_vrex.yaml").write_text(re.search("```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    Path("my_vrex.py").write_text(CLASS)
    return Path("my_vrex.py")


def test_the_pages_algorithm_trains_alike_from_a_file_and_from_a_notebook(cli, tiny, page, monkeypatch):
    assert len(CLASS.splitlines()) <= 20
    assert cli("train", "-c", "pacs/erm", "my_vrex.yaml", tiny, "--out=file", "--json").json["method"] == "my_vrex"
    assert EventAccumulator("file/tensorboard").Reload().Scalars("loss/variance")[0].value > 0

    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))  # a notebook's has no file
    cell, notebook = NOTEBOOK.replace('"cpu"', repr(tiny)), {"__name__": "__main__"}
    exec(CLASS + cell, notebook)
    assert same_weights("file", notebook["run"])
    with pytest.raises(UserError, match="algorithm is a class without a source file"):
        exec(CLASS.replace("else 1.0", "else 2.0") + cell, notebook)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("risks.mean()", "risks.maen()", "my_vrex.py, line 14: AttributeError"),
        ("weight, warmup\n", "weight, wramup\n", "my_vrex.py, line 9: NameError"),
        ("LogUniform(0.1", "Log(0.1", "my_vrex.py, line 5: NameError"),
        ("network):", "network)", "my_vrex.py, line 11: SyntaxError"),
        ("risks.mean()", "risks", "my_vrex.py, line 11: forward must return scalar tensors"),
        ("weight=10.0, ", "", "algorithm.args: .*'weight'; MyVREx takes warmup"),
    ],
)
def test_a_mistake_names_the_users_file_and_line(cli, tiny, page, old, new, message):
    page.write_text(CLASS.replace(old, new))
    failed = cli("train", "-c", "my_vrex.yaml", tiny, "--out=run")
    assert failed.status == 2 and re.search(message, failed.err)


class Stateful(Algorithm):
    def __init__(self, channels, sources):
        super().__init__()
        self.head = nn.Linear(channels, sources)
        self.register_buffer("risk", torch.zeros(()))

    def forward(self, batch, network):
        logits, features, stages = network(batch.images.flip(3) + torch.randn_like(batch.images), stages=[4])
        risk = batch.cross_entropy(logits)
        self.risk = self.risk + risk.detach()
        domain = cross_entropy(self.head(features), batch.domains)
        return {"content": risk, "domain": domain / self.risk, "size": stages[4].square().mean()}


class Scale(Layer):
    def forward(self, features, context):
        return features * torch.rand(())


def test_every_part_at_once_resumes_exactly(tiny, tmp_path, monkeypatch):
    settings = {"algorithm": Stateful, "layers": {"scale": {"class": Scale, "strides": 4}}, "optimizer.sam": 0.05}
    settings |= {"trainer.accumulate": 2, "average": {"kind": "ema", "norm_batches": 1}}
    whole = train("pacs/sagnet_rp", tiny, out=tmp_path / "whole", **settings)
    step = TrainingModule.training_step

    def cut(self, batch, *args):
        if self.global_step == 3:
            raise KeyboardInterrupt
        return step(self, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingModule, "training_step", cut)
        train("pacs/sagnet_rp", tiny, out=tmp_path / "broken", **settings)
    assert same_weights(whole, train("pacs/sagnet_rp", tiny, out=tmp_path / "broken", **settings))
    states = [torch.load(tmp_path / run / "checkpoints/last.ckpt")["state_dict"] for run in ("whole", "broken")]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert 4 < states[0]["algorithm.risk"] < 16  # eight batches, each counted once


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet", "lcnet_035"])
def test_features_are_the_classifiers_input_after_dropout(name):
    class Look(Algorithm):
        def forward(self, batch, network):
            self.seen = network(batch.images)
            self.again = network.classify(self.seen.features)
            return {"content": batch.cross_entropy(self.seen.logits)}

    backbone = timm.create_model(name, num_classes=3, drop_rate=0.5, **({"img_size": 32} if "vit" in name else {}))
    plain, images, look = copy.deepcopy(backbone), torch.randn(4, 3, 32, 32), Look()
    settings = run_settings([], {"model": {"freeze_norm": True}})
    module = TrainingModule(SagNet(backbone, sr=False, style_head=False), settings, algorithm=look)
    module.training_step((images, torch.arange(4) % 3, torch.zeros(4), 0))
    torch.testing.assert_close(look.again, look.seen.logits)
    assert (look.seen.features == 0).float().mean() > 0.3 and not torch.allclose(look.again, plain.eval()(images))


def one_step(module, batch, precision="float32", callbacks=()):
    trainer = make_trainer(module.settings.trainer, torch.device("cpu"), precision, None, [*callbacks])
    fit(trainer, module, DataLoader([batch] * module.settings.trainer.max_steps, batch_size=None))


def test_sam_steps_by_the_gradient_uphill_and_counts_statistics_once():
    torch.manual_seed(0)
    backbone = timm.create_model("test_resnet", num_classes=3).double()
    images, labels = torch.randn(4, 3, 32, 32, dtype=torch.float64), torch.arange(4) % 3
    expected = copy.deepcopy(backbone)
    first = torch.autograd.grad(cross_entropy(expected(images), labels), [*expected.parameters()])
    length, uphill = torch.cat([gradient.flatten() for gradient in first]).norm(), copy.deepcopy(expected)
    for parameter, gradient in zip(uphill.parameters(), first, strict=True):
        parameter.data += 0.05 * gradient / length
    second = torch.autograd.grad(cross_entropy(uphill(images), labels), [*uphill.parameters()])
    for parameter, gradient in zip(expected.parameters(), second, strict=True):
        parameter.data -= 0.1 * gradient

    optimizer = {"sam": 0.05, "lr": 0.1, "weight_decay": 0}
    settings = run_settings([], {"optimizer": optimizer, "trainer": {"max_steps": 1}})
    one_step(TrainingModule(SagNet(backbone, sr=False, style_head=False), settings), (images, labels, labels, 0))
    torch.testing.assert_close(backbone.state_dict(), expected.state_dict())


def test_under_fp16s_scaler_the_adversary_is_clipped_as_without_and_an_overflow_is_skipped(tiny, monkeypatch):
    """Autocast is off, so that the scaler alone could make a difference."""
    monkeypatch.setattr(
        "pytorch_lightning.plugins.MixedPrecision.autocast_context_manager", lambda _: torch.enable_grad()
    )

    class Overflow(Callback):
        def on_after_backward(self, trainer, module):
            if trainer.global_step == 0:
                module.adversary.carrier.grad.fill_(torch.inf)

    def weights(precision, steps=1, callbacks=()):
        changes = {"model.adversary": {"weight": 10, "clip": 0.01}, "trainer.max_steps": steps, "optimizer.clip": 0.5}
        changes |= {"optimizer.lr": 1, "optimizer.schedule": "constant"}
        plan = RunPlan.make(run_settings([tiny], changes))
        module = FineTuning(plan).module_for(start_model(plan.settings, plan.split.classes), plan.split)
        labels = torch.arange(6) % 3
        one_step(module, (torch.randn(6, 3, 32, 32), labels, labels // 3, 0), precision, callbacks)
        assert module.adversary.clipped_steps == steps
        return dict(module.named_parameters())

    expected = weights("float32")
    torch.testing.assert_close(weights("fp16"), expected)
    torch.testing.assert_close(weights("fp16", 2, [Overflow()]), expected)


def test_compiled_parts_train_as_plain_ones_do(tiny, tmp_path, monkeypatch):
    """Traced as for Inductor, forward and backward, but without its minutes of C++."""
    traced, compile_ = [], nn.Module.compile
    monkeypatch.setattr(nn.Module, "compile", lambda part: traced.append(compile_(part, backend="aot_eager")))
    runs = [train(tiny, SHORT, algorithm=Stateful, trainer={"compile": on}, out=tmp_path / str(on)) for on in (0, 1)]
    torch.compiler.reset()
    assert len(traced) == 3
    torch.testing.assert_close(*(load_model(run).state_dict() for run in runs), rtol=0, atol=1e-4)


def test_the_style_branch_can_run_on_some_steps_only(tiny, tmp_path):
    run = train(tiny, model={"adversary": {"every": 3}}, out=tmp_path)
    board = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("loss/style")] == [1, 4]
    assert torch.load(tmp_path / "checkpoints/last.ckpt")["state_dict"]["adversary.steps"] == 2


def test_a_class_is_known_by_its_source_as_it_was_imported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / "edited_later.py"
    file.write_text(CLASS)
    kind = importlib.import_module("edited_later").MyVREx
    file.write_text(CLASS.replace("risks.var", "risks.std"))
    assert list(sources_of(kind, Algorithm).values()) == [CLASS.encode()]
