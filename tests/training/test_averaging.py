import pytest
import torch

from sagnet_rp import load_model
from sagnet_rp.experiments.one_run import run_training
from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.runs.config import run_settings
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.validation import TrainingBoard


@pytest.mark.parametrize(
    ("config", "kind", "shares"), [("pacs/sagnet", "swa", [1, 1, 1, 1]), ("pacs/mixstyle", "ema", [1, 1, 2, 4])]
)
def test_the_model_is_the_average_with_its_own_norm_statistics(tiny, tmp_path, monkeypatch, config, kind, shares):
    history = []

    def record(self, trainer, module, outputs, batch):
        history.append(torch.cat([p.detach().flatten() for p in module.network.backbone.parameters()]))

    monkeypatch.setattr(TrainingBoard, "after_step", record)
    average = {"kind": kind, "decay": 0.5, "start": 0.5, "norm_batches": 2}
    changes = {"average": average, "trainer.max_steps": 6, "selection.rule": "last_step", "out": tmp_path}
    settings = run_settings([config, tiny], changes | {"optimizer.schedule": "constant"})
    run_training(settings)
    model = load_model(tmp_path)
    expected = sum(share * weights for share, weights in zip(shares, history[2:], strict=True)) / sum(shares)
    torch.testing.assert_close(torch.cat([p.flatten() for p in model.parameters()]), expected, atol=1e-6, rtol=0)

    plan = RunPlan.make(settings)
    batches = TrainingBatches(plan.split, settings.data, model.preprocessing, 0)
    stem = model.backbone.conv1[0](torch.cat([batches.finish(batches[n], plan.device).images for n in range(2)]))
    torch.testing.assert_close(model.backbone.conv1[1].running_mean, stem.mean((0, 2, 3)))
