"""A training step on a simulated GPU and on a real one: no tensor is on the wrong device, and the host never waits."""

import pytest
import torch
from pytorch_lightning import Callback

from benchmarks.operations import work_of_a_batch
from benchmarks.simulated_gpu import GPU, DeviceMix, simulated_gpu, work_of_a_step
from sagnet_rp import load_model, train
from sagnet_rp.algorithms.base import Algorithm
from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings.loading import FOLDERS, shipped_configs
from sagnet_rp.training.pipeline import start_model
from sagnet_rp.training.plan import RunPlan

ELSEWHERE = "stylized"  # they need weight files: see stylization/test_simulated_gpu.py
# In a run of three steps, the second is past every method's warm-up, and neither logs nor validates.
SHORT = {"trainer": {"max_steps": 3, "val_every": 9, "save_every": 9, "log_every": 9}, "average": {"start": 0}}
LAYERS = {
    f"layers.{name}": {"class": f"sagnet_rp.layers.{name}", "strides": 4, "args": {"p": 1} | args}
    for name, args in {"MixStyle": {"partner": "other_domain"}, "EFDMix": {}, "DSU": {}}.items()
}


def one_config_of_each_kind():
    """Configs that differ only in their data, their optimizer or the size of some number run the same code."""
    kinds = {}
    for name in (name for folder in FOLDERS for name in shipped_configs(folder)):
        if name.startswith(ELSEWHERE) or (settings := run_settings([name])).model.is_frozen:
            continue
        kind = {
            key: bool(value) if isinstance(value, int | float) else value
            for key, value in settings.protocol().items()
            if key.startswith(("model.", "layers.", "algorithm", "adaptation.", "average.", "data.augment."))
            and not key.startswith(("model.backbone", "model.text", "data.augment.crop"))
        }
        kinds.setdefault(str([kind, settings.model.backbone.startswith("vit"), settings.optimizer.sam]), name)
    return list(kinds.values())


@pytest.fixture
def step(tiny, tmp_path):
    def work(*configs, **settings):
        return work_of_a_step(lambda: train(*configs, tiny, SHORT, {"data": {"name": None}}, out=tmp_path, **settings))

    return work


@pytest.fixture(params=one_config_of_each_kind())
def shipped(request):
    """A config's name, and the settings that make it small."""
    settings, small = run_settings([request.param]), {"model.text.enabled": False}
    if settings.data.augment.start_size:
        small["data.augment.start_size"] = 32  # the size of the tiny images
    if settings.model.backbone.startswith("vit"):
        small["model.backbone"] = "test_vit"
    if settings.algorithm.class_name == "mme":
        small["adaptation.target_share"] = 1
    if settings.adaptation and settings.adaptation.teacher:
        small["adaptation.teacher"] = str(request.getfixturevalue("tiny_run"))
    return request.param, small


def test_a_step_of_every_shipped_config_stays_on_the_device(step, shipped):
    work = step(shipped[0], **shipped[1])
    assert work.waits == [] and work.operations["convolution"] > 0


class NoWaitInTheSecondStep(Callback):
    def on_train_batch_end(self, trainer, *args):
        torch.cuda.set_sync_debug_mode("error" if trainer.global_step == 1 else "default")

    def on_exception(self, *args):
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_every_shipped_config_trains_on_a_real_gpu_without_waiting(tiny, tmp_path, shipped, precision):
    trainer = {"device": "auto", "precision": precision, "callbacks": [NoWaitInTheSecondStep]}
    run = train(shipped[0], tiny, SHORT, {"data": {"name": None}}, trainer=trainer, out=tmp_path, **shipped[1])
    assert run.hardware == torch.cuda.get_device_name()
    assert load_model(run)(torch.zeros(1, 3, 32, 32)).isfinite().all()


@pytest.mark.parametrize(
    "settings",
    [
        LAYERS | {"optimizer.name": "adamw", "average.kind": "ema", "optimizer.clip": 1, "trainer.accumulate": 2},
        {"model.sr": {"matcher": "efdm", "rp": {"preset": "adain", "steps": 2}}, "model.cr.rp": "fast"},
    ],
)
def test_parts_that_no_config_ships_stay_on_the_device(step, settings):
    assert step("pacs/sagnet", **settings).waits == []


def planted(fault):
    class Faulty(Algorithm):
        def forward(self, batch, network):
            return {"content": fault(batch.risks(network(batch.images).logits)).sum()}

    return Faulty


def test_a_planted_mix_is_caught(step):
    with pytest.raises(Exception, match="mul gets tensors on the host and on the device"):
        step("pacs/erm", algorithm=planted(lambda risks: risks * torch.ones(2)))


def test_a_planted_wait_is_caught(step):
    assert step("pacs/erm", algorithm=planted(lambda risks: risks / risks.max().item())).waits == ["a number is read"]


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: bool(x.sum()),
        lambda x: x.cpu(),
        lambda x: x.tolist(),
        lambda x: x.nonzero(),
        lambda x: torch.ones(2).to(GPU),
        lambda x: x.copy_(torch.ones(2)),
        lambda x: torch.tensor([1, 2], device=GPU),
        lambda x: x.new_tensor(1),
    ],
)
def test_each_kind_of_wait_is_seen(wait):
    with simulated_gpu() as work:
        x = torch.ones(2).to(GPU, non_blocking=True) * torch.tensor(2)
        assert (work.waits, work.uploads, work.operations) == ([], 1, {"mul": 1})
        wait(x)
        assert len(work.waits) == 1
        with pytest.raises(DeviceMix):
            x[torch.tensor([0])]


@pytest.mark.parametrize("resident", [False, True])
def test_augmentation_takes_one_upload_and_under_a_hundred_operations(tiny, resident):
    plan = RunPlan.make(run_settings(["pacs/sagnet_rp", "strong_augment", tiny], {"data.per_domain": 48}))
    batches = TrainingBatches(
        plan.split, plan.settings.data, start_model(plan.settings, plan.split.classes).preprocessing, 0
    )
    work = work_of_a_batch(batches, resident)
    assert work.uploads == 1 and 50 < work.operations.total() < 100
