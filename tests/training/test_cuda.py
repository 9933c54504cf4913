"""A real GPU against the CPU."""

import pytest
import torch

from sagnet_rp import load_model, predict, sweep, train
from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.runs.config import run_settings
from sagnet_rp.training.pipeline import start_model
from sagnet_rp.training.plan import RunPlan

pytestmark = pytest.mark.cuda


@pytest.fixture
def noise_of_the_host(monkeypatch):
    """A seed gives other numbers on a GPU, so this draws partners and weights on the CPU."""

    def on_host(draw):
        return lambda *shape, device=None, **options: draw(*shape, **options).to(device)

    for name in ("rand", "randperm"):
        monkeypatch.setattr(torch, name, on_host(getattr(torch, name)))


def trained(run):
    return torch.cat([weight.detach().flatten() for weight in load_model(run).parameters()])


@pytest.mark.parametrize(
    "method", ["erm", "sagnet", "sagnet_rp", "sagnet_rp_binary", "sagnet_rp_paper", "coral", "dann", "sagm", "sam"]
)
def test_float32_takes_the_steps_of_the_cpu(tiny, tmp_path, noise_of_the_host, method):
    def weights(device, rate):
        settings = {"trainer.device": device, "trainer.max_steps": 2, "model.dropout": 0, "optimizer.lr": rate}
        return trained(train("pacs/erm", method, tiny, out=tmp_path / f"{device}{rate}", **settings))

    start, expected, found = weights("cpu", 1e-12), weights("cpu", 0.004), weights("cuda", 0.004)
    assert (found - expected).norm() < 0.01 * (expected - start).norm()


@pytest.mark.parametrize("precision", ["auto", "fp16", "float32"])
def test_a_gpu_run_learns_and_predicts_alike_on_the_cpu(tiny, pictures, tmp_path, precision):
    trainer = {"device": "auto", "precision": precision, "max_steps": 60, "val_every": 60, "save_every": 60}
    settings = {"data.augment.hue": 0, "optimizer.lr": 0.03, "average.kind": "swa"}
    run = train("pacs/sagnet_rp", tiny, trainer=trainer, out=tmp_path, **settings)
    assert run.target_accuracy["sketch"] > 0.6
    on_cpu, on_gpu = (predict(run, pictures / "sketch", device=device).predictions for device in ("cpu", "cuda"))
    assert [row.label for row in on_gpu] == [row.label for row in on_cpu]
    assert [row.confidence for row in on_gpu] == pytest.approx([row.confidence for row in on_cpu], abs=1e-4)


@pytest.mark.parametrize(
    "changes", [{}, {"data.symmetry": "all", "data.augment.trivial": 1, "data.augment.fourier": 1}]
)
def test_batches_are_the_same_on_the_gpu(tiny, changes):
    plan = RunPlan.make(run_settings(["pacs/sagnet", tiny], changes))
    preprocessing = start_model(plan.settings, plan.split.classes).preprocessing
    batches = TrainingBatches(plan.split, plan.settings.data, preprocessing, 0)
    expected = batches.finish(batches[3], torch.device("cpu"))
    raw = next(iter(batches.loader([3], torch.device("cuda"))))
    assert batches.on_device.pixels.is_cuda and raw.packed.buffer.is_pinned()
    torch.testing.assert_close(
        batches.finish(raw, torch.device("cuda")).images.cpu(), expected.images, atol=2e-3, rtol=0
    )


def test_a_sweep_shares_the_card(tiny, tmp_path):
    found = sweep("pacs/sagnet", tiny, seeds=0, jobs_per_device=2, out=tmp_path, trainer={"device": "auto"})
    assert (found.ran, found.failures) == (3, {})
    assert all(torch.cuda.get_device_name() in (job.folder / "result.json").read_text() for job in found.jobs)
