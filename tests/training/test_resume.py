import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from sagnet_rp import load_model
from sagnet_rp.training.module import TrainingModule

EXACT_GPU = ["--trainer.device=cuda", "--trainer.deterministic=true"]


class PowerCut(BaseException):
    pass


def stored(run):
    last = torch.load(run / "checkpoints/last.ckpt", weights_only=True)
    return {"last": last["state_dict"], "selected": load_model(run).state_dict()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def at_batch(patch, number, action):
    """Call `action(outputs)` when batch `number` has been through the module."""
    step = TrainingModule.training_step

    def hooked(self, batch, *args):
        outputs = step(self, batch, *args)
        if batch.number == number:
            action(outputs)
        return outputs

    patch.setattr(TrainingModule, "training_step", hooked)


def cut(outputs=None):
    raise PowerCut


@pytest.mark.parametrize(
    ("flags", "batches"),
    [
        (["-c", "pacs/sagnet"], [1, 3]),
        (["-c", "pacs/sagnet_rp_binary", "-c", "a1", "--trainer.accumulate=3"], [7, 13]),
        (["-c", "pacs/sagnet_rp", "strong_augment"], [3]),
        (["-c", "pacs/dsu", "--average.kind=ema", "--average.start=0.2", "--average.norm_batches=1"], [4]),
        (["-c", "pacs/sagnet_rp_paper", "--data.cache=none", "--data.workers=1"], [2]),
        *(
            pytest.param(["-c", config, *EXACT_GPU, f"--trainer.precision={precision}"], [3], marks=pytest.mark.cuda)
            for config, precision in [("pacs/sagnet_rp", "auto"), ("pacs/sagnet", "fp16"), ("pacs/efdmix", "float32")]
        ),
    ],
)
def test_resume_is_exact(cli, tiny, tmp_path, flags, batches):
    command = ["train", *flags, "-c", tiny, "--trainer.max_steps=6", "--json", "--out"]
    whole = cli(*command, tmp_path / "whole").json
    for number in batches:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(PowerCut):
            at_batch(patch, number, cut)
            cli(*command, tmp_path / "cut")
    resumed = cli(*command, tmp_path / "cut")
    assert "Resuming" in resumed.err
    torch.testing.assert_close(stored(tmp_path / "cut"), stored(tmp_path / "whole"), rtol=0, atol=0)
    assert {key for key in whole if whole[key] != resumed.json[key]} <= {"seconds", "finished"}


def test_a_run_cut_while_scoring_resumes_without_another_step(cli, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    (run / "result.json").unlink()
    (run / "checkpoints/selected.ckpt").unlink()
    assert "repeat its train command" in cli("evaluate", run).err
    assert cli("train", "-c", run / "config.yaml", "--out", run).status == 0
    torch.testing.assert_close(stored(run), stored(tiny_run), rtol=0, atol=0)


def test_a_killed_process_resumes_exactly(cli, tiny, tmp_path):
    flags = ["train", "-c", tiny, "--trainer.max_steps=30", "--trainer.val_every=10", "--out"]
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen([sys.executable, "-m", "sagnet_rp", *flags, tmp_path / "cut"], env=environment) as process:
        while process.poll() is None and not (tmp_path / "cut/checkpoints/last.ckpt").exists():
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "Resuming" in cli(*flags, tmp_path / "cut").err
    cli(*flags, tmp_path / "whole")
    torch.testing.assert_close(stored(tmp_path / "cut"), stored(tmp_path / "whole"), rtol=0, atol=0)


def test_a_finished_run_is_never_touched(cli, tiny_run):
    before, command = contents(tiny_run), ["train", "-c", tiny_run / "config.yaml", "--out", tiny_run]
    assert cli(*command, "--trainer.log_every=7", "--json").json == json.loads(before[tiny_run / "result.json"])
    refused = cli(*command, "--seed=1", "--optimizer.lr=0.1")
    assert refused.status == 2 and "seed was 0 and is 1; optimizer.lr was 0.03 and is 0.1" in refused.err
    assert contents(tiny_run) == before


def test_resuming_is_refused_with_other_settings_or_data_or_beside_a_live_run(cli, tiny, pictures, tmp_path):
    data, run = shutil.copytree(pictures, tmp_path / "data"), tmp_path / "run"
    command = ["train", "-c", tiny, "--out", run]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(PowerCut):
        at_batch(patch, 3, cut)
        cli(*command)
    assert "trainer.max_steps was 4 and is 9" in cli(*command, "--trainer.max_steps=9").err
    with FileLock(run / ".lock"):
        assert "in use" in cli(*command).err
    (data / "art/cat/0.png").unlink()
    assert "data changed" in cli(*command, "--data.root", data).err
    assert cli(*command, "--data.cache=none", "--data.workers=0").status == 0


def test_a_folder_of_other_files_is_not_overwritten(cli, tiny, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    assert "no run folder" in cli("train", "-c", tiny, "--out", tmp_path).err
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(cli, tiny, tmp_path, monkeypatch):
    at_batch(monkeypatch, 2, lambda outputs: outputs.update(loss=outputs["loss"] * torch.nan))
    outcome = cli("train", "-c", tiny, "--trainer.log_every=100", "--out", tmp_path)
    assert outcome.status == 2 and "not finite" in outcome.err and not (tmp_path / "result.json").exists()
    last = torch.load(tmp_path / "checkpoints/last.ckpt")
    assert last["global_step"] == 2 and all(value.isfinite().all() for value in last["state_dict"].values())


def test_a_full_disk_is_a_clear_error_and_harms_no_checkpoint(cli, tiny, tmp_path):
    write, last = Path.write_bytes, tmp_path / "checkpoints/last.ckpt"

    def full(path, content):
        write(path, content[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        at_batch(patch, 2, lambda outputs: patch.setattr(Path, "write_bytes", full))
        outcome = cli("train", "-c", tiny, "--out", tmp_path)
    assert outcome.status == 2 and f"{last}: No space left" in outcome.err
    assert [*last.parent.iterdir()] == [last] and torch.load(last)["global_step"] == 2
    assert cli("train", "-c", tiny, "--out", tmp_path).status == 0


def test_files_of_a_later_format_ask_for_an_upgrade(cli, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    (run / "result.json").write_text(json.dumps({"format": 99}))
    torch.save(torch.load(run / "checkpoints/selected.ckpt") | {"format": 99}, run / "checkpoints/selected.ckpt")
    assert all("upgrade sagnet-rp" in cli(command, run).err for command in ("report", "evaluate"))
