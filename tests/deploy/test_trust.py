import csv
import json
import re
import shutil

import pytest
import torch
from PIL import Image
from safetensors import safe_open

from sagnet_rp import load_model
from sagnet_rp.deploy.export import export
from sagnet_rp.deploy.predict import predict
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.calibration import read_calibration


def test_predict_abstains_and_leaves_its_old_answers_alone(cli, run, pictures, tmp_path):
    Image.new("RGB", (40, 30)).save(black := tmp_path / "black.png")
    plain, wary = (predict(run, pictures / "sketch", black, min_confidence=least) for least in (None, 0.5))
    calibration, model = read_calibration(run), load_model(run)
    for before, one in zip(plain.predictions, wary.predictions, strict=True):
        assert (before.label, before.probabilities, before.abstained) == (one.label, one.probabilities, False)
        logits = model(model.preprocessing(one.path)[None])[0].detach()
        assert one.probability == pytest.approx(float(logits.softmax(0).max()), abs=1e-5)
        assert one.confidence == pytest.approx(float((logits / calibration.temperature).softmax(0).max()), abs=1e-4)
        assert one.abstained == bool(one.unfamiliar or one.confidence < 0.5)
    assert wary.predictions[-1].unfamiliar == "blank" and wary.predictions[-1].abstained
    assert 0 < wary.coverage == pytest.approx(1 - wary.to_dataframe()["abstained"].mean())

    header = [
        "path",
        "label",
        "probability",
        "p(cat)",
        "p(dog)",
        "p(owl)",
        "confidence",
        "unfamiliar",
        "abstained",
        "group",
    ]
    assert next(csv.reader(cli("predict", run, black, "--csv").out.splitlines())) == header
    (row,) = csv.DictReader(cli("predict", run, black, "--csv", "--min-confidence=0.5").out.splitlines())
    assert (row["unfamiliar"], row["abstained"]) == ("blank", "True")
    assert "0.05" in cli("predict", run, black, "--max-error=5").err


def test_an_old_run_is_calibrated_from_its_own_validation_images_alone(cli, old_run, pictures, tmp_path):
    picture, data = pictures / "sketch/cat/0.png", tmp_path / "data"
    shutil.copy(picture, data / "art/cat/new.png")
    with pytest.raises(UserError, match="other images"):
        predict(old_run, picture, trust=True)
    data.rename(tmp_path / "gone")
    outcome = cli("predict", old_run, picture, "--json")
    assert outcome.json["predictions"][0]["confidence"] is None and "--data.root" in outcome.err
    assert not export(old_run, format="safetensors").calibrated

    shutil.copytree(pictures, data)
    assert predict(old_run / "checkpoints/selected.ckpt", picture).predictions[0].confidence
    assert read_calibration(old_run).pictures == 18
    (old_run / "calibration.json").write_text('{"format": 1, "pictures": 3, "temperature": 0}')
    assert re.search(r"calibration\.json .*temperature", cli("predict", old_run, picture).err)


def test_exports_carry_the_calibration(run, pictures):
    folder = export(run, format="safetensors").folder
    stored = json.loads((run / "calibration.json").read_text())
    assert json.loads((folder / "config.json").read_text())["calibration"] == stored
    with safe_open(folder / "model.safetensors", "pt") as file:
        assert json.loads(file.metadata()["calibration"]) == stored


@pytest.mark.usefixtures("undrawn")
def test_models_run_without_tf32(run, pictures, tmp_path, cli):
    precisions = set()
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"  # torch's default

    def note(module, inputs):
        if isinstance(module, torch.nn.Conv2d):
            precisions.add(torch.backends.cudnn.conv.fp32_precision)

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        assert cli("adapt", run, pictures / "sketch", "--out", tmp_path / "adapted").status == 0
        assert cli("predict", run, pictures / "sketch").status == cli("evaluate", run).status == 0
    assert precisions == {"ieee"}
