import csv
import json
import logging
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image, ImageCms
from torch import nn

import sagnet_rp
from sagnet_rp import certify, export, load_model, predict, train
from sagnet_rp.deploy.quantising import quantise

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
ALONE = (
    "import runpy, sys; sys.modules.update(sagnet_rp=None, torch=None); runpy.run_path(sys.argv.pop(1), {}, '__main__')"
)


def standalone(folder):
    return runpy.run_path(str(Path(folder, "predict.py")))["Model"](folder)


def test_predict_py_applies_the_views_and_the_promises_as_predict_does(tiny, trained, site, photograph):
    data = {"root": trained.parent / "data", "target": [], "views": 3, "symmetry": "all", "zoom": [0.7, 1.2]}
    run = train("probe", tiny, data=data, out="views")
    certify(run, labels=site, random=True, must_find="g")
    folder, later = export(run).folder, photograph("later", "rgb" * 15, 8)
    Image.new("RGB", (32, 32)).save(later / "blank.png")
    Image.fromarray(np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)).save(
        later / "noise.png"
    )
    Image.linear_gradient("L").save(later / "ramp.png")

    for limit in ({"max_error": 0.1}, {"max_miss": 0.1}):
        ours = predict(run, later, **limit).predictions
        theirs = standalone(folder).predict([one.path for one in ours], **limit)
        assert [(row["label"], row["unfamiliar"] or None, row["abstained"]) for row in theirs] == [
            (one.label, one.unfamiliar, one.abstained) for one in ours
        ]
        assert [row["confidence"] for row in theirs] == pytest.approx([one.confidence for one in ours], abs=1e-3)
    assert {"blank", "noise", "foreign"} <= {one.unfamiliar for one in ours}

    command = [sys.executable, "-c", ALONE, folder / "predict.py"]
    rows = csv.DictReader(subprocess.check_output([*command, later, "--max-error=0.1"], text=True).splitlines())
    assert sum(row["label"] == Path(row["path"]).parent.name for row in rows) > 40
    with pytest.raises(ValueError, match="no certificate promises"):
        standalone(folder).predict([later / "ramp.png"], max_error=0.01)
    with pytest.raises(ValueError, match="differ clearly"):
        standalone(folder).predict([*photograph("red", "rgb" * 15, 100).glob("*/*")], max_error=0.1)

    graph = (folder / "model.onnx").read_bytes()
    model = onnx.load_from_string(graph)
    assert model.ir_version <= 9 and max(opset.version for opset in model.opset_import) == 18
    assert not any(place.encode() in graph for place in (sys.prefix, str(Path(sagnet_rp.__file__).parent), ".py"))

    exif, photo = Image.Exif(), Image.effect_mandelbrot((75, 50), (-2, -1, 1, 1), 30)
    exif[274] = 6
    colours = Image.merge("RGB", [photo, photo.rotate(180), Image.linear_gradient("L").resize(photo.size)])
    colours.save(
        "turned.jpg", exif=exif, icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    )
    Image.merge("RGBA", [*colours.split(), photo]).save("clear.png")
    colours.convert("P").save("palette.gif")
    Image.fromarray(np.asarray(photo).astype(np.uint16) * 257).save("deep.png")
    for name in ("turned.jpg", "clear.png", "palette.gif", "deep.png"):
        expected = load_model(run).preprocessing.pixels(name).numpy()
        np.testing.assert_allclose(standalone(folder).pixels(name), expected, atol=1)


def test_the_card_has_the_classes_and_a_later_audit_reaches_every_export(site, photograph, write_labels):
    certify("run", labels=site, random=True, site="a|b")
    done, elsewhere = export("run", int8=True), export("run", "handed", format="safetensors")
    card = (done.folder / "README.md").read_text()
    assert yaml.safe_load(card.split("---")[1])["pipeline_tag"] == "image-classification"
    assert all(text in card for text in (r"At a\|b the accuracy", "| g | 40 of 40 |", "north, south", "int8.onnx"))
    assert done.int8.images == 90 and done.int8.changed <= 3

    def promised():
        configs = [json.loads((one.folder / "config.json").read_text()) for one in (done, elsewhere)]
        return [any(one["min_confidence"] for one in config["certificate"]["promises"]) for config in configs]

    assert promised() == [True, True]
    assert not any(b"min_confidence" in path.read_bytes() for path in done.folder.glob("model.*"))
    more = sorted(photograph(site / "more", "rg" * 50, 8).glob("*/*"))
    certify("run", labels=write_labels("more.csv", more, ["b"] * 100), random=True)
    assert promised() == [False, False] and "220 labelled" in (done.folder / "README.md").read_text()


def test_an_export_names_no_image_and_clears_what_a_killed_one_left(site, write_labels):
    paths = sorted(site.glob("*/*.png"))
    certify("run", labels=write_labels("audit.csv", paths, groups=[f"patient{n}" for n in range(120)]), random=True)
    Path("run/export").mkdir()
    Path("run/export/.partial-0123456789ab.onnx").write_text("cut")
    done = export("run", format="safetensors")
    assert sorted(Path("run/export").iterdir()) == sorted(done.files)
    (image, *_) = json.loads(Path("run/certificate.json").read_text())["audit"]["images"]
    assert not any(
        word.encode() in file.read_bytes() for file in done.files for word in ("patient", ".png", image[:16])
    )


@pytest.mark.parametrize("flags", [["--data.eval_crop=none"], ["--model.backbone=test_vit"]])
def test_timm_follows_the_runs_architecture_and_preprocessing(cli, tiny, pictures, tmp_path, flags):
    assert cli("train", "-c", tiny, "--out", tmp_path, *flags).status == 0
    theirs = timm.create_model(f"local-dir:{export(tmp_path, format='safetensors').folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    ours, image = load_model(tmp_path), Image.open(pictures / "sketch/dog/0.png").resize((75, 50))
    torch.testing.assert_close(theirs(transform(image)[None]), ours(ours.preprocessing(image)[None]))
    assert "exists" in cli("export", tmp_path).err


def test_int8_survives_a_transformers_outlying_channels(tmp_path):
    torch.manual_seed(0)
    network, images = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 4)).eval(), torch.randn(8, 5, 32)
    network[0].weight.data[0] *= 300
    network[1].weight.data[:, 0] /= 300
    torch.onnx.export(network, (images[:1],), tmp_path / "a.onnx", input_names=["images"], external_data=False)
    handlers = logging.root.handlers[:]
    small = quantise((tmp_path / "a.onnx").read_bytes(), [*images.numpy()])
    (found,) = onnxruntime.InferenceSession(small).run(None, {"images": images[:1].numpy()})
    torch.testing.assert_close(torch.from_numpy(found), network(images[:1]), atol=0.03, rtol=0)
    assert b"MatMulInteger" in small and logging.root.handlers == handlers
