"""Losses that the release of format 1 logged. They move if batches, noise or the optimizer's groups change order."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

BEST = "pacs/sagnet_rp strong_augment --model.dropout=0"
CURVES = {
    "pacs/sagnet": [1.26383, 1.38129, 0.93504, 1.06538, 1.4792, 1.29927, 1.36751, 1.16541, 0.99305, 1.11793],
    BEST: [1.11589, 1.21056, 1.0408, 0.97196, 1.04564, 1.30128, 0.95416, 0.95711, 1.12071, 1.08723],
    "pacs/mixstyle": [1.2905, 1.4125, 1.24984, 1.38978, 1.44715],
}


@pytest.mark.parametrize("config", CURVES)
def test_the_loss_curve_holds(cli, tiny, tmp_path, config):
    assert cli("train", "-c", tiny, *config.split(), "--trainer.max_steps=5", "--out", tmp_path).status == 0
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    tags = sorted({"loss/content", "loss/style"} & {*board.Tags()["scalars"]})
    found = [event.value for tag in tags for event in board.Scalars(tag)]
    assert found == pytest.approx(CURVES[config], abs=2e-4)
