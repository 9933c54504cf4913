import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from sagnet_rp import load_model, shape_bias
from sagnet_rp.datasets.benchmarks import CATEGORIES, synsets
from sagnet_rp.errors import UserError

NAMES = list(CATEGORIES)
ANIMALS = ("bear", "cat", "dog")


def answers(result):
    with Path(result["decisions"]).open() as file:
        return {row["imagename"]: row["object_response"] for row in csv.DictReader(file)}


def by_the_protocol(model, files, mean, std, size):
    pixels = np.stack([Image.open(file).resize((size, size), Image.Resampling.BILINEAR) for file in files])
    with torch.no_grad():
        probabilities = model(torch.from_numpy((pixels / 255 - mean) / std).permute(0, 3, 1, 2).float()).softmax(1)
    means = torch.stack([probabilities[:, list(members)].mean(1) for members in CATEGORIES.values()], dim=1)
    return {file.name: NAMES[index] for file, index in zip(files, means.argmax(1), strict=True)}


def colour_reader(width, outputs):
    """Gives `outputs[c]` for an image whose brightest channel is c."""
    head = nn.Linear(3, width, bias=False)
    head.weight.data = 20 * torch.eye(width)[:, outputs]
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.9), head)


def test_the_published_decisions_give_the_published_counts(cli, shared):
    folder = shared / "data" / "cue-conflict-decisions"
    person, network = cli("shape-bias", folder / "human-01.csv", folder / "resnet50.csv", "--json").json
    assert (person["shape"], person["texture"], round(100 * person["shape_bias"], 2)) == (829, 33, 96.17)
    assert (network["shape"], network["texture"], round(100 * network["shape_bias"], 2)) == (162, 572, 22.07)
    assert (network["trials"], network["shape_accuracy"], len(network["categories"])) == (1200, 162 / 1200, 16)
    assert Image.open("runs/shape-bias/shape-bias.png").width > 500


@pytest.mark.skipif(not os.environ.get("SAGNET_RP_SLOW"), reason="takes minutes; set SAGNET_RP_SLOW=1")
@pytest.mark.parametrize(("name", "counts"), [("resnet18.a1_in1k", (186, 722)), ("resnet50.a1_in1k", (162, 600))])
def test_timm_models_give_the_reference_counts(name, counts, cli, shared, pretrained):
    (found,) = cli("shape-bias", f"timm:{pretrained(name)}", "--stimuli", shared / "data/cue-conflict", "--json").json
    assert (found["shape"], found["texture"]) == pytest.approx(counts, abs=3)


def test_a_real_model_decides_by_the_protocol_and_its_decisions_read_back(cli, shared, pretrained):
    name, files = pretrained("resnet18.a1_in1k"), sorted((shared / "data/cue-conflict").glob("*/*"))[::64]
    Path("few").mkdir()
    for file in files:
        shutil.copy(file, "few")
    (found,) = cli("shape-bias", f"timm:{name}", "--stimuli", "few", "--json").json
    assert (found["readout"], found["size"], found["precision"]) == ("direct", 224, "float32")
    model = timm.create_model(name, pretrained=True).eval()
    assert answers(found) == by_the_protocol(model, files, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 224)
    (again,) = cli("shape-bias", found["decisions"], "--json").json
    assert again == found | {"precision": None}


@pytest.mark.parametrize(
    ("width", "outputs", "classes"),
    [
        (1000, [CATEGORIES[name][0] for name in ANIMALS], ()),
        (16, [NAMES[::-1].index(name) for name in ANIMALS], [name.title() for name in NAMES[::-1]]),
        (16, [NAMES.index(name) for name in ANIMALS], [synsets()[members[-1]] for members in CATEGORIES.values()]),
    ],
)
def test_any_module_is_read_directly_and_left_as_it_was(width, outputs, classes, stimuli):
    model = colour_reader(width, outputs)
    model[0].eval()
    found = shape_bias(model, stimuli, size=16, classes=classes)
    assert [found[key] for key in ("readout", "shape", "texture", "trials", "shape_bias")] == ["direct", 6, 6, 12, 0.5]
    assert [layer.training for layer in model] == [False, True, True, True]


def test_the_bias_is_pooled_over_images(tmp_path, picture):
    for name, colour in {"bear1-cat1": 0, "bear2-cat1": 0, "bear3-cat1": 0, "cat1-dog1": 2, "cat2-bear1": 2}.items():
        picture(tmp_path / f"{name}.png", 40 + 180 * np.eye(3)[colour])
    found = shape_bias(colour_reader(16, [NAMES.index(name) for name in ANIMALS]), tmp_path, size=16, classes=NAMES)
    assert (found["shape_bias"], found["categories"]) == (3 / 4, {"bear": 1, "cat": 0})
    assert (found["shape_accuracy"], found["texture_accuracy"]) == (3 / 5, 1 / 5)


def test_each_model_gets_its_own_normalisation_of_the_whole_image(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "cat1-dog1.png")
    model, seen = timm.create_model("test_resnet", pretrained_cfg_overlay={"mean": (0.1,) * 3, "std": (2,) * 3}), []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0].permute(1, 2, 0)))
    shape_bias(model, tmp_path, size=32)
    assert np.allclose(seen[-1], (pixels / 255 - 0.1) / 2, atol=1e-6)
    shape_bias(model, tmp_path, size=32, mean=(0,), std=(1, 2, 4))
    assert np.allclose(seen[-1], pixels / 255 / (1, 2, 4), atol=1e-6)
    with pytest.raises(UserError, match="one number or three"):
        shape_bias(model, tmp_path, mean=(0, 0))


def test_a_runs_path_is_no_module(stimuli):
    with pytest.raises(UserError, match="load_model"):
        shape_bias("runs/sagnet", stimuli)


def test_a_module_with_unknown_outputs_takes_the_triplet_test_on_its_features(stimuli):
    model = colour_reader(7, [0, 0, 0])  # its logits say nothing; its features are the colour
    found = shape_bias(model, stimuli, size=16)
    assert [found[key] for key in ("readout", "shape", "texture", "trials")] == ["triplet", 6, 6, 12]
    with pytest.raises(UserError, match=r"no direct readout.*Use triplet"):
        shape_bias(model, stimuli, size=16, readout="direct")
    with pytest.raises(UserError, match="7 outputs, but 16 classes"):
        shape_bias(model, stimuli, size=16, classes=NAMES)
    model[-1].weight.data[0, 0] = torch.nan
    with pytest.raises(UserError, match="not finite"):
        shape_bias(model, stimuli, size=16)


def test_a_run_of_other_classes_is_read_through_the_original_classifier(cli, run, stimuli, checkpoint):
    outcome = cli("shape-bias", run, f"timm:test_resnet={checkpoint}", "--stimuli", stimuli, "--size", 48)
    assert "indirect measure" in outcome.out
    found, other = json.loads(Path("runs/shape-bias/shape-bias.json").read_text())
    assert [(each["readout"], each["size"]) for each in (found, other)] == [("imagenet_head", 48), ("direct", 48)]

    model, original = load_model(run), torch.load(checkpoint)
    model.backbone.fc = nn.Linear(model.backbone.num_features, 1000)
    model.backbone.fc.load_state_dict({"weight": original["fc.weight"], "bias": original["fc.bias"]})
    files = sorted(stimuli.glob("*/*"))
    assert answers(found) == by_the_protocol(model, files, model.preprocessing.mean, model.preprocessing.std, 48)


def test_checkpoints_of_several_kinds_agree_and_keep_their_own_files(cli, stimuli):
    state = timm.create_model("test_vit", num_classes=16).state_dict()
    save_file(state, "net.safetensors")
    torch.save({"state_dict": {f"model.{key}": value for key, value in state.items()}}, "net.ckpt")
    models = [f"timm:test_vit=net.{suffix}" for suffix in ("safetensors", "ckpt", "ckpt")]
    found = cli("shape-bias", *models, "--stimuli", stimuli, "--size", 32, "--classes", *NAMES, "--json").json
    assert answers(found[0]) == answers(found[1])
    assert len({each["decisions"] for each in found}) == 3


def test_a_run_on_16_class_imagenet_is_read_directly(cli, stimuli, picture, tmp_path):
    for members in CATEGORIES.values():
        for number in range(2):
            picture(tmp_path / "imagenet" / "train" / synsets()[members[0]] / f"{number}.JPEG")
    small = "--model.backbone test_resnet --model.weights random --data.size 32 --data.per_domain 4 --data.workers 0"
    flags = f"-c imagenet16 --data.root imagenet --trainer.max_steps 1 --out run {small} --json"
    assert cli("train", *flags.split()).json["classes"] == NAMES
    assert cli("shape-bias", "run", "--stimuli", stimuli, "--size", 32, "--json").json[0]["readout"] == "direct"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("nowhere", "nowhere is no run folder"),
        (".", "no checkpoints/selected.ckpt"),
        ("missing.csv", "missing.csv"),
        ("timm:resnet19", "no model 'resnet19'"),
        ("timm:test_resnet=missing.pth", "missing.pth: no such checkpoint"),
        ("timm:test_resnet=broken.pth", "broken.pth is damaged"),
        ("timm:test_resnet=other.pth", "other.pth does not fit"),
    ],
)
def test_a_bad_model_is_named(model, message, cli, stimuli):
    Path("broken.pth").write_text("no tensors")
    torch.save({"weight": torch.ones(1)}, "other.pth")
    outcome = cli("shape-bias", model, "--stimuli", stimuli, "--size", 16)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
