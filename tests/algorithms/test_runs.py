"""Every shipped algorithm inside a run."""

import inspect

import pytest
import torch

from sagnet_rp import algorithms, load_model, train
from sagnet_rp.algorithms import load_algorithm
from sagnet_rp.algorithms.base import Batch
from sagnet_rp.errors import UserError
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings.loading import SHIPPED
from sagnet_rp.training.fine_tuning import FineTuning
from sagnet_rp.training.pipeline import start_model
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.validation import TrainingBoard

NAMES = sorted(name.lower() for name in algorithms.__all__ if name != "ERM")
COMPARING = ["cdann", "coral", "dann", "cdan", "eqrm", "fishr", "groupdro", "mmd", "vrex"]


def module_of(*configs, **changes):
    plan = RunPlan.make(run_settings(configs, changes))
    return FineTuning(plan).module_for(start_model(plan.settings, plan.split.classes), plan.split)


def batch_of(sources, device="cpu"):
    torch.manual_seed(0)
    parts = torch.randn(6, 3, 32, 32), torch.arange(6) % 3, torch.arange(sources).repeat_interleave(6 // sources)
    return *(part.to(device) for part in parts), 0


@pytest.mark.parametrize("name", [*NAMES, "mixstyle", "efdmix", "dsu"])
def test_an_overlay_is_its_method_alone_and_leaves_the_recipe_as_it_is(name):
    ours, erm = (run_settings(["custom", overlay]).protocol() for overlay in (name, "erm"))
    assert ours["method"] == name
    changed = {key.split(".")[0] for key in ours if ours[key] != erm.get(key)}
    frozen_norm = {"model", "optimizer"} if name == "miro" else set()  # which has rates of its own
    assert changed == {"method", "algorithm" if name in NAMES else "layers"} | frozen_norm


@pytest.mark.parametrize("name", ["sagnet", "sagnet_rp", "mixstyle", "efdmix", "dsu"])
def test_an_overlay_on_erm_is_the_pacs_config_of_its_name(name):
    assert run_settings(["pacs/erm", name]) == run_settings([f"pacs/{name}"])


def test_the_manual_lists_every_method():
    page = (SHIPPED.parent / "docs" / "methods.md").read_text()
    assert not [path.stem for path in (SHIPPED / "methods").glob("*.yaml") if f"`{path.stem}`" not in page]


@pytest.mark.parametrize("name", NAMES)
def test_each_default_lies_in_its_search_range(name):
    kind = load_algorithm(run_settings([name]).algorithm).kind
    assert kind.search
    for argument, given in kind.search.items():
        low, high = sorted(given.at(share) for share in (0, 1 - 1e-9))
        assert low <= inspect.signature(kind).parameters[argument].default <= high


@pytest.mark.parametrize("name", sorted({*NAMES} - {"fish", "mme"}))  # `test_devices.py` gives these a whole run
def test_a_step_under_sagnet_reads_no_value_on_the_host(tiny, name):
    """A tensor on the meta device has no values, so whatever would wait for a GPU raises."""
    module = module_of(tiny, algorithm=name).to("meta")
    losses = module._losses(Batch(*batch_of(2, "meta")[:3], 2, 3, 4), 0, None)[0]
    sum(losses.values()).backward()
    assert all(parameter.grad.is_meta for parameter in module.algorithm.parameters())
    assert module.network.backbone.fc.weight.grad.is_meta


@pytest.mark.parametrize("name", COMPARING)
def test_a_run_that_could_only_train_as_erm_is_refused(tiny, name):
    with pytest.raises(UserError, match="would train as ERM"):
        module_of(tiny, name, **{"data.sources": ["art"], "data.target": ["sketch"]})


@pytest.mark.parametrize("under", ["erm", "sagnet"])
@pytest.mark.parametrize("name", ["dann", "coral", "mmd", "cdan", "mme"])
def test_the_targets_images_change_the_weights_beyond_batch_norm(tiny, tmp_path, name, under):
    options = {"data": {"sources": "art"}, "adaptation": {"target_share": 1, "shots": 1}, "trainer.max_steps": 2}
    runs = [train(method, tiny, out=tmp_path / method, **options) for method in (under, f"{under}+{name}")]
    first, second = (load_model(run).backbone.conv1[0].weight for run in runs)
    assert runs[1].target_roles == {"sketch": "after adapting"} and not torch.equal(first, second)


@pytest.mark.parametrize("name", ["groupdro", "fishr", "mixup", "cdann", "miro", "fish", "eqrm"])
def test_a_method_with_state_or_noise_resumes_exactly(tiny, tmp_path, monkeypatch, name):
    def run(out):
        args = {"groupdro": {"eta": 1}, "fishr": {"warmup": 0.5}}.get(name, {})
        changes = {"algorithm.args": args, "selection.rule": "last_step", "trainer.val_every": 4}
        return load_model(train(name, tiny, out=tmp_path / out, optimizer={"name": "adamw"}, **changes)).state_dict()

    def stop(self, *args):
        if self.step == 3:
            raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(TrainingBoard, "after_step", stop)
        run("cut")
    torch.testing.assert_close(run("cut"), run("whole"), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("coral", {"weight": -1}),
        ("irm", {"warmup": 500}),
        ("fishr", {"ema": 1}),
        ("mixup", {"alpha": 0}),
        ("dann", {"depth": 0}),
        ("sd", {"weight": "heavy"}),
        ("miro", {"stages": [3]}),
    ],
)
def test_a_bad_argument_is_refused_by_name(tiny, name, args):
    with pytest.raises(UserError, match=rf"algorithm\.args.*{next(iter(args))}"):
        module_of(tiny, name, **{"algorithm.args": args})
