"""Runs that once went wrong without a word."""

import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment

from sagnet_rp import UserError, load_model, train
from sagnet_rp.layers import MixStyle, statistics
from sagnet_rp.layers.base import Layer
from sagnet_rp.layers.plugin import Plugin
from sagnet_rp.runs.config import run_settings
from sagnet_rp.runs.trainer import make_trainer
from sagnet_rp.settings.plugins import LayerSettings
from sagnet_rp.settings.train import TrainerSettings
from sagnet_rp.training.module import TrainingModule
from sagnet_rp.training.pipeline import warnings_after, warnings_before
from sagnet_rp.training.validation import Selection


@pytest.fixture
def slurm(monkeypatch):
    def allocate(tasks):
        job = {"NTASKS": tasks, "NTASKS_PER_NODE": tasks, "JOB_NAME": "job", "PROCID": 0, "LOCALID": 0, "NODEID": 0}
        for name, value in job.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return allocate


def test_under_slurm_as_many_processes_run_as_are_recorded(slurm):
    def environment(tasks):
        slurm(tasks)
        trainer = make_trainer(TrainerSettings(devices=4), torch.device("cpu"), "float32", None, [])
        assert trainer.world_size == 4
        return type(trainer.strategy.cluster_environment)

    assert (environment(1), environment(4)) == (LightningEnvironment, SLURMEnvironment)
    with pytest.raises(UserError, match="is 4, but the launcher started 2"):
        environment(2)


def test_a_stray_slurm_checkpoint_is_left_alone(slurm, tiny, tmp_path, monkeypatch):
    slurm(1)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another job's")
    assert train(tiny, trainer={"max_steps": 1}, out=".").selected_step == 1
    assert (tmp_path / "hpc_ckpt_1.ckpt").read_text() == "another job's"


def test_an_average_never_selects_a_step_before_it_began(tiny, tmp_path, monkeypatch):
    def ever_worse(self, trainer, model):
        return {"val/accuracy": 1 / self.step}, 1.0

    monkeypatch.setattr(Selection, "validate", ever_worse)
    average = {"kind": "ema", "start": 0.75, "norm_batches": 1}
    assert train(tiny, average=average, trainer={"val_every": 1}, out=tmp_path).selected_step == 3


def test_a_resume_notices_a_replaced_image(tiny, pictures, tmp_path):
    root = shutil.copytree(pictures, tmp_path / "data")
    settings = {"data": {"root": root}, "trainer": {"max_steps": 1}, "out": tmp_path / "run"}
    train(tiny, settings)
    shutil.copy(root / "art/dog/0.png", root / "art/cat/0.png")
    with pytest.raises(UserError, match="images changed"):
        train(tiny, settings)


def test_a_deleted_model_is_restored_by_repeating_the_command(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    (run / "checkpoints/selected.ckpt").unlink()
    train(run / "config.yaml", out=run)
    torch.testing.assert_close(load_model(run).state_dict(), load_model(tiny_run).state_dict(), rtol=0, atol=0)


def test_ctrl_c_reaches_the_caller_and_works_again(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingModule, "training_step", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train(tiny, out=tmp_path)
    assert signal.getsignal(signal.SIGINT) is before


def test_a_run_that_learnt_nothing_says_so():
    def doubts(*confusion):
        counts = torch.tensor(confusion)
        return " ".join(
            warnings_after({"site": torch.stack([counts.diag(), counts.sum(1), counts.sum(0)])}, ["well", "ill"])
        )

    assert "one class, 'well', for 100%" in doubts([95, 0], [5, 0])
    assert "balanced accuracy is 52.0%" in doubts([26, 24], [24, 26])
    assert not doubts([990, 0], [1, 9])


def test_frozen_batch_norm_at_a_rate_that_has_collapsed_is_warned_of():
    configs = "pacs/erm", "cpu", "domainbed"
    assert "can collapse" in warnings_before(run_settings([*configs], {"optimizer": {"lr": 0.001}}))[0]
    assert not warnings_before(run_settings([*configs], {"optimizer": {"lr": 5e-05}}))


class Mine(MixStyle):
    pass


def test_a_shipped_class_and_its_subclasses_outlive_an_edit_but_not_a_new_version(monkeypatch):
    def identities():
        given = [LayerSettings.model_validate({"class": kind, "strides": 4}) for kind in (MixStyle, Mine)]
        return [Plugin("layers.mine", settings, Layer).identity() for settings in given]

    before = identities()
    monkeypatch.setattr(statistics, "__file__", __file__)
    assert identities() == before
    monkeypatch.setattr(MixStyle, "version", 2)
    assert not {*identities()} & {*before}


def test_a_classifier_learns_far_above_chance(make_pictures, tiny, tmp_path):
    data = {"root": make_pictures(tmp_path / "data", count=20), "per_domain": 6, "augment": {"hue": 0, "saturation": 0}}
    trainer = {"max_steps": 40, "val_every": 40, "save_every": 40, "log_every": 40}
    optimizer = {"name": "adamw", "lr": 3e-3}
    run = train("pacs/sagnet", tiny, data=data, trainer=trainer, optimizer=optimizer, out=tmp_path / "run")
    assert run.target_accuracy["sketch"] > 0.7 and not run.warnings


def test_an_edit_of_a_helper_module_is_noticed(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("edited_helper.py").write_text("WEIGHTS = {'size': 1}")
    Path("loss.py").write_text("import edited_helper\nfrom sagnet_rp.algorithms import SD\nclass Mine(SD): pass")
    train(tiny, algorithm="loss.py:Mine", out="run")
    Path("edited_helper.py").write_text("WEIGHTS = {'size': 20}")
    del sys.modules["edited_helper"]  # as in a new process
    with pytest.raises(UserError, match="algorithm changed"):
        train(tiny, algorithm="loss.py:Mine", out="run")
