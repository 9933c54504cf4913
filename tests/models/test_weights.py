import argparse
import os
import shutil

import pytest
import torch

from sagnet_rp import load_model
from sagnet_rp.analysis.observer import open_model
from sagnet_rp.errors import UserError
from sagnet_rp.models.backbones import empty_backbone, start_backbone
from sagnet_rp.settings.model import ModelSettings

CPU = torch.device("cpu")


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


WRAPPED = {
    "lightning": lambda state: {"epoch": 3, "state_dict": prefixed("model.", state) | {"loss.weight": torch.ones(5)}},
    "compiled": lambda state: {"model_state_dict": prefixed("module._orig_mod.", state), "optimizer": {"state": {}}},
    "timm": lambda state: {"state_dict": {}, "state_dict_ema": state, "args": argparse.Namespace(lr=1)},
    "another key": lambda state: {"best": prefixed("net.backbone.", state), "step": 7},
}


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
@pytest.mark.parametrize("wrapper", WRAPPED)
def test_training_and_analysis_read_the_same_wrappers(tmp_path, name, wrapper):
    """The ViT was saved for 48 px, which is neither its default size nor the run's."""
    source, file = empty_backbone(name, 5, 48).eval(), tmp_path / "weights.ckpt"
    torch.save(WRAPPED[wrapper](source.state_dict()), file)
    images = torch.randn(2, 3, 48, 48)
    observer = open_model(f"timm:{name}={file}", CPU)
    torch.testing.assert_close(observer.module.eval()(images), source(images))
    assert name != "test_vit" or observer.preprocessing.size == 48
    start = start_backbone(ModelSettings(backbone=name, weights=str(file), tuning="probe"), 3, 32).backbone
    assert torch.equal(next(start.parameters()), next(source.parameters()))
    assert start(images[..., :32, :32]).shape == (2, 3)


class Command:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_file_that_cannot_be_taken_says_what_it_holds_and_runs_nothing(tmp_path):
    state = empty_backbone("test_resnet", 5, 32).state_dict()
    cases = {
        "Python objects.*mkdir": {"state_dict": state, "hook": Command(tmp_path / "ran")},
        "It holds: student; teacher": {"student": state, "teacher": state},
        "it holds a list": [state],
        "(?s)does not fit.*It holds cls_token": empty_backbone("test_vit", 5, 32).state_dict(),
        "not finite: fc.bias": state | {"fc.bias": torch.full((5,), torch.nan)},
    }
    for message, content in cases.items():
        torch.save(content, tmp_path / "file.pth")
        with pytest.raises(UserError, match=message):
            open_model(f"timm:test_resnet={tmp_path / 'file.pth'}", CPU)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("given", ["run", "run/checkpoints/selected.ckpt", "export", "export/model.safetensors"])
def test_a_run_passes_its_classifier_on_by_class_name(cli, tiny_run, tmp_path, given, capsys):
    shutil.copytree(tiny_run, tmp_path / "run")
    assert cli("export", tiny_run, "--out", tmp_path / "export", "--format", "safetensors").status == 0
    settings = ModelSettings(backbone="test_resnet", weights=str(tmp_path / given))
    start, images = start_backbone(settings, ["ant", "owl", "cat"], 32), torch.randn(4, 3, 32, 32)
    assert "New: ant. Dropped, since the data has no image of them: dog." in capsys.readouterr().err
    logits, before = start.backbone.eval()(images), load_model(tiny_run)(images)
    torch.testing.assert_close(logits[:, 1:], before[:, [2, 0]])
    assert (logits.argmax(1) > 0).all()
    with pytest.raises(UserError, match="does not fit test_vit"):
        start_backbone(settings.model_copy(update={"backbone": "test_vit"}), ["cat"], 32)


@pytest.mark.parametrize("overlay", ["erm", "probe"])
def test_training_continues_from_a_run_with_a_new_class(cli, tiny, tiny_run, make_pictures, tmp_path, overlay):
    root = make_pictures(tmp_path / "data", classes=("cat", "dog", "owl", "ant"))
    held = ["--optimizer.lr=1e-9" if overlay == "erm" else "--model.probe.penalties=1e9"]
    held += ["--data.root", root, "--out", tmp_path / "run"]
    result = cli("train", "-c", overlay, tiny, "--model.weights", tiny_run, *held, "--json").json
    assert result["classes"] == ["ant", "cat", "dog", "owl"] and "weights" in result["inputs"]
    before, after = (load_model(run).backbone.fc.weight for run in (tiny_run, tmp_path / "run"))
    torch.testing.assert_close(after[1:], before, atol=1e-4, rtol=0)


def test_a_bare_files_classifier_is_kept_if_it_fits(tiny_run, tmp_path):
    weights = load_model(tiny_run).weights()
    torch.save(weights, tmp_path / "bare.pth")
    settings = ModelSettings(backbone="test_resnet", weights=str(tmp_path / "bare.pth"))
    torch.testing.assert_close(start_backbone(settings, "abc", 32).backbone.state_dict(), weights)
    assert not start_backbone(settings, "abcd", 32).kept
