import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from torchmetrics.functional.classification import multiclass_calibration_error

from sagnet_rp import load_model
from sagnet_rp.deploy.export import export
from sagnet_rp.deploy.predict import predict
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.calibration import fit_calibration, read_calibration, structure
from sagnet_rp.evaluation.charts import reliability


def overconfident(count, seed):
    """Logits that are 2.5 times those from which the labels are drawn, and an ordinary image's structure."""
    generator = torch.Generator().manual_seed(seed)
    true = 2.5 * torch.randn(count, 5, generator=generator, dtype=torch.float64)
    labels = torch.multinomial(true.softmax(1), 1, generator=generator)[:, 0]
    return 2.5 * true, labels, torch.tensor([[50, 0.7]]).expand(count, 2)


def test_every_promise_holds_on_new_draws_without_a_shift():
    calibration = fit_calibration(*overconfident(6000, 0))
    logits, labels, structures = overconfident(20000, 1)
    confidence, right = calibration.confidence(logits), logits.argmax(1) == labels
    familiar = torch.tensor([oddity is None for oddity in calibration.oddities(logits, structures)])
    assert calibration.temperature == pytest.approx(2.5, rel=0.04)
    assert familiar.float().mean() == pytest.approx(0.95, abs=0.01)
    assert abs((confidence >= calibration.accuracy_confidence).float().mean() - right.float().mean()) < 0.02
    for rate in (0.03, 0.1, 0.2):
        kept = familiar & (confidence >= calibration.least_confidence(rate))
        assert 1 - right[kept].float().mean() == pytest.approx(rate, abs=0.015)
    assert len(calibration.cuts) <= 201


def test_the_calibration_error_is_torchmetrics():
    logits, labels, _ = overconfident(500, 2)
    shares = (logits / 2).softmax(1)
    expected = multiclass_calibration_error(shares, labels, 5, n_bins=15)
    assert reliability(shares.amax(1), shares.argmax(1) == labels).error == pytest.approx(float(expected), abs=1e-6)


def test_a_cut_keeps_as_many_as_any_threshold_could_and_splits_no_tie():
    margins = torch.tensor([6.0, 5, 4, 4, 3, 2, 1])
    labels = torch.tensor([0, 0, 0, 1, 0, 0, 1])
    logits = torch.stack([margins, -margins], 1)
    calibration = fit_calibration(logits, labels, torch.ones(7, 2))
    kept = [int((calibration.confidence(logits) >= calibration.least_confidence(r)).sum()) for r in (0, 0.1, 0.2, 0.3)]
    assert kept == [2, 2, 6, 7]
    assert fit_calibration(logits, 1 - labels, torch.ones(7, 2)).least_confidence(0.5) > 1


def test_a_few_flawless_images_give_no_certainty():
    logits = 30 * torch.eye(3).repeat(2, 1)
    assert 0.8 < fit_calibration(logits, logits.argmax(1), torch.ones(6, 2)).confidence(logits)[0] < 0.95


def test_blank_frames_and_noise_are_flagged_unless_the_data_is_like_that():
    generator = torch.Generator().manual_seed(0)
    ramp = torch.arange(64).view(1, 64, 1).expand(64, 64, 3) * 3
    dark, noise = (torch.randint(high, (64, 64, 3), generator=generator) for high in (3, 256))
    frames = [
        ramp,
        0 * ramp,
        torch.tensor([0, 0, 255]).expand(64, 64, 3),
        dark,
        noise,
        noise[..., :1].expand(-1, -1, 3),
    ]
    structures = structure(torch.stack(frames).to(torch.uint8))
    logits, labels, ordinary = overconfident(100, 3)
    sure = torch.tensor([[30.0, 0, 0, 0, 0]]).expand(6, 5)
    calibration = fit_calibration(logits, labels, ordinary)
    assert calibration.oddities(sure, structures) == [None, "blank", "blank", "blank", "noise", "noise"]
    assert calibration.oddities(sure - 100, structures)[0] == "unknown"
    grainy = fit_calibration(logits, labels, structures[4].expand(100, 2))
    assert grainy.oddities(sure, structures) == [None, "blank", "blank", "blank", None, None]


def test_predict_abstains_and_leaves_its_old_answers_alone(cli, run, pictures, tmp_path):
    Image.new("RGB", (40, 30)).save(black := tmp_path / "black.png")
    plain, wary = (predict(run, pictures / "sketch", black, max_error=rate) for rate in (None, 0.3))
    calibration, model = read_calibration(run), load_model(run)
    for before, one in zip(plain.predictions, wary.predictions, strict=True):
        assert (before.label, before.probabilities, before.abstained) == (one.label, one.probabilities, False)
        logits = model(model.preprocessing(one.path)[None])[0].detach()
        assert one.probability == pytest.approx(float(logits.softmax(0).max()), abs=1e-5)
        assert one.confidence == pytest.approx(float((logits / calibration.temperature).softmax(0).max()), abs=1e-4)
        assert one.abstained == bool(one.unfamiliar or one.confidence < calibration.least_confidence(0.3))
    assert wary.predictions[-1].unfamiliar == "blank" and wary.predictions[-1].abstained
    assert 0 < wary.coverage == pytest.approx(1 - wary.to_dataframe()["abstained"].mean())

    old = ["path", "label", "probability", "p(cat)", "p(dog)", "p(owl)"]
    assert next(csv.reader(cli("predict", run, black, "--csv").out.splitlines())) == old
    (row,) = csv.DictReader(cli("predict", run, black, "--csv", "--max-error=0.3").out.splitlines())
    assert (row["unfamiliar"], row["abstained"]) == ("blank", "True")
    assert "0.05" in cli("predict", run, black, "--max-error=5").err


@pytest.mark.usefixtures("undrawn")
def test_the_estimate_on_the_validation_images_is_their_accuracy(cli, run):
    assert cli("evaluate", run).status == 0
    rows = [
        row for row in csv.DictReader((run / "predictions.csv").read_text().splitlines()) if row["role"] == "validation"
    ]
    accuracy = np.mean([row["correct"] == "True" for row in rows])
    assert predict(run, [row["path"] for row in rows]).estimated_accuracy == pytest.approx(accuracy)


def test_an_old_run_is_calibrated_from_its_own_validation_images_alone(cli, old_run, pictures, tmp_path):
    picture, data = pictures / "sketch/cat/0.png", tmp_path / "data"
    shutil.copy(picture, data / "art/cat/new.png")
    with pytest.raises(UserError, match="other images"):
        predict(old_run, picture, max_error=0.1)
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

    (program,) = re.findall("```python\n(.*?)```", (Path(__file__).parents[2] / "docs/trust.md").read_text(), re.DOTALL)
    exec(program.replace("runs/first", run.as_posix()), names := {})
    model, found = load_model(run), predict(run, pictures, max_error=0.2)
    logits = model(torch.stack([model.preprocessing(one.path) for one in found.predictions])).detach()
    confidences, accepted = zip(*(names["judge"](row, 0.2) for row in logits.tolist()), strict=True)
    assert confidences == pytest.approx([one.confidence for one in found.predictions], abs=1e-5)
    assert [*accepted] == [not one.abstained for one in found.predictions] and 0 < found.coverage < 1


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
