import pytest
import torch

from sagnet_rp import load_model
from sagnet_rp.hardware import autocast, pick_precision
from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.runs.config import run_settings
from sagnet_rp.training.fine_tuning import FineTuning
from sagnet_rp.training.pipeline import start_model
from sagnet_rp.training.plan import RunPlan

pytestmark = pytest.mark.cuda


def parts(tiny, config="pacs/sagnet"):
    plan = RunPlan.make(run_settings([config, tiny]))
    model = start_model(plan.settings, plan.split.classes)
    module = FineTuning(plan).module_for(model, plan.split)
    return module, TrainingBatches(plan.split, plan.settings.data, model.preprocessing, 0)


@pytest.mark.parametrize(
    "config", ["pacs/erm", "pacs/sagnet", "pacs/sagnet_rp", "pacs/sagnet_rp_binary", "pacs/efdmix"]
)
def test_a_gpu_run_opens_on_the_cpu(cli, tiny, tmp_path, config):
    flags = ["--trainer.device=auto", "--trainer.precision=auto", "--average.kind=swa"]
    result = cli("train", "-c", config, tiny, *flags, "--out", tmp_path, "--json").json
    assert result["hardware"] == torch.cuda.get_device_name()
    assert load_model(tmp_path)(torch.zeros(1, 3, 32, 32)).isfinite().all()


def test_batches_are_the_same_on_the_gpu(tiny):
    _, batches = parts(tiny)
    expected = batches.finish(batches[3], torch.device("cpu"))
    raw = next(iter(batches.loader([3], torch.device("cuda"))))
    assert batches.on_device.pixels.is_cuda and raw.parcel.buffer.is_pinned()
    torch.testing.assert_close(
        batches.finish(raw, torch.device("cuda")).images.cpu(), expected.images, atol=2e-3, rtol=0
    )


def test_a_step_never_waits_for_the_host(tiny):
    module, batches = parts(tiny)
    device = torch.device("cuda")
    optimizer = module.to(device).configure_optimizers()["optimizer"]
    try:
        for raw in batches.loader([0, 1], device):
            with autocast(device, pick_precision("auto", device)):
                loss = module.training_step(batches.finish(raw, device))["loss"]
            module.backward(loss)
            module.on_before_optimizer_step(optimizer)
            optimizer.step()
            torch.cuda.set_sync_debug_mode("error")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
