import json
import os
import subprocess
import sys

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sagnet_rp import load_model, train


def test_two_nodes_on_loopback_equal_accumulation_and_count_each_image_once(cli, tiny, tmp_path, free_port):
    """Each source has 9 validation images, which two processes cannot share evenly."""
    flags = ["train", "-c", tiny, "--selection.rule=last_step", "--json"]
    cluster = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port, "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "sagnet_rp", *flags, "--trainer.nodes=2", "--out", tmp_path / "nodes"]
    nodes = [
        subprocess.Popen(command, env=os.environ | cluster | {"NODE_RANK": rank}, stdout=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        first, second = (node.communicate(timeout=600)[0] for node in nodes)
    finally:
        for node in nodes:
            node.kill()
    assert [node.returncode for node in nodes] == [0, 0] and not second

    result, board = json.loads(first), EventAccumulator(str(tmp_path / "nodes/tensorboard")).Reload()
    for source, accuracy in result["source_accuracy"].items():  # scored by one process, from the files
        assert 0 < accuracy < 1 and board.Scalars(f"val_accuracy/{source}")[-1].value == pytest.approx(accuracy)

    cli(*flags, "--trainer.accumulate=2", "--out", tmp_path / "alone")
    weights = (dict(load_model(tmp_path / name).named_parameters()) for name in ("nodes", "alone"))
    torch.testing.assert_close(*weights, rtol=0, atol=2e-3)


ALGORITHM = """
import torch
from sagnet_rp import Algorithm

class Mine(Algorithm):
    def __init__(self):
        super().__init__()
        self.scale, self.unused = torch.nn.Parameter(torch.ones(())), torch.nn.Parameter(torch.ones(()))
        self.register_buffer("ranks", torch.zeros(()))

    def forward(self, batch, network):
        self.ranks += torch.distributed.get_rank()
        return {"content": batch.cross_entropy(self.scale * network(batch.images).logits)}
"""


def test_two_devices_from_python_share_an_algorithms_state(tiny, tmp_path):
    (tmp_path / "mine.py").write_text(ALGORITHM)
    settings = {"trainer": {"devices": 2, "max_steps": 2}, "optimizer": {"sam": 0.05}, "model.adversary.every": 2}
    run = train(tiny, settings, algorithm=f"{tmp_path / 'mine.py'}:Mine", out=tmp_path / "run")
    state = torch.load(run.folder / "checkpoints/last.ckpt")["state_dict"]
    assert state["algorithm.ranks"] == 2 * (0 + 1) / 2 and state["algorithm.scale"] != 1
