import csv
import json
import logging
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn

from sagnet_rp import load_model
from sagnet_rp.deploy.quantising import quantise

PAGE = (Path(__file__).parents[2] / "docs/deploy.md").read_text()
OURS, TIMM, ONNX = re.findall("```python\n(.*?)```", PAGE, re.DOTALL)
WITHOUT_US = "import sys; sys.modules.update(sagnet_rp=None, datamodules=None)\n"
SHOW = "\nimport json; print(json.dumps(dict(zip(classes, map(float, probabilities)))))"


@pytest.fixture
def folder(tiny_run, pictures, tmp_path, monkeypatch):
    """The current folder, with the run and the image that the docs page names."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run, "runs/first")
    Image.open(pictures / "sketch/dog/0.png").resize((75, 50)).save("image.jpg")
    return tmp_path


def test_predict_gives_the_models_probabilities_and_names_bad_files(cli, folder, pictures):
    shutil.copy("image.jpg", "=sum.jpg")
    Path("bad.png").write_text("text")
    outcome = cli("predict", "runs/first", "=sum.jpg", "bad.png", pictures / "sketch", "--csv=p.csv", "--json")
    assert outcome.status == 2 and "bad.png: not an image" in outcome.err
    found, rows = json.loads(outcome.out)["predictions"], [*csv.DictReader(Path("p.csv").read_text().splitlines())]
    model = load_model("runs/first")
    expected = model(model.preprocessing("image.jpg")[None]).softmax(1)[0].tolist()
    assert [*found[0]["probabilities"].values()] == pytest.approx(expected, abs=1e-5)
    assert rows[0]["path"] == "'=sum.jpg" and [row["label"] for row in rows] == [one["label"] for one in found]
    accuracy = sum(one["label"] == Path(one["path"]).parent.name for one in found[1:]) / 21
    assert accuracy == json.loads(Path("runs/first/result.json").read_text())["target_accuracy"]["sketch"]
    assert found[0]["label"] in cli("predict", "runs/first", "image.jpg").out


def test_the_pages_programs_give_the_runs_prediction_from_a_file(cli, folder, capsys):
    expected = cli("predict", "runs/first", "image.jpg", "--json").json["predictions"][0]["probabilities"]
    assert len(cli("export", "runs/first", "--json").json["files"]) == 4
    assert "exists" in cli("export", "runs/first").err
    exec(OURS + SHOW, {})
    printed = [capsys.readouterr().out]
    printed += [subprocess.check_output([sys.executable, "-c", WITHOUT_US + code + SHOW]) for code in (TIMM, ONNX)]
    for text in printed:
        assert json.loads(text.splitlines()[-1]) == pytest.approx(expected, abs=1e-4)

    exec(ONNX, names := {})
    for size in (1, 5):
        assert names["session"].run(None, {"images": names["images"].repeat(size, 0)})[0].shape == (size, 3)


@pytest.mark.parametrize(
    "flags", [["--data.eval_crop=none"], ["--model.backbone=test_vit"]], ids=["squashed", "transformer"]
)
def test_timm_follows_the_runs_architecture_and_preprocessing(cli, tiny, folder, flags):
    shutil.rmtree("runs")
    assert cli("train", "-c", tiny, "--out", "runs/first", *flags).status == 0
    assert cli("export", "runs/first", "--format=safetensors").status == 0
    exec(OURS, ours := {})
    exec(TIMM, theirs := {})
    assert theirs["probabilities"].tolist() == pytest.approx(ours["probabilities"].tolist(), abs=1e-6)


def test_int8_survives_a_transformers_outlying_channels(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    torch.manual_seed(0)
    network, images = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 4)).eval(), torch.randn(8, 5, 32)
    network[0].weight.data[0] *= 300
    network[1].weight.data[:, 0] /= 300
    torch.onnx.export(network, (images[:1],), tmp_path / "a.onnx", input_names=["images"], external_data=False)
    handlers = logging.root.handlers[:]
    quantise(tmp_path / "a.onnx", tmp_path / "b.onnx", [*images.numpy()])
    (found,) = onnxruntime.InferenceSession(tmp_path / "b.onnx").run(None, {"images": images[:1].numpy()})
    torch.testing.assert_close(torch.from_numpy(found), network(images[:1]), atol=0.03, rtol=0)
    assert b"MatMulInteger" in (tmp_path / "b.onnx").read_bytes() and logging.root.handlers == handlers
