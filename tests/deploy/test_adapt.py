import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

from sagnet_rp import load_model
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.deploy.adapt import adapt
from sagnet_rp.deploy.evaluate import evaluate
from sagnet_rp.deploy.predict import predict
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.predictions import predictions_of
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.classifier import Classifier, run_network
from sagnet_rp.runs.result import read_further_scores
from sagnet_rp.training.test_time import SiteImages, blend_statistics, fit_to_images, fold_prototypes

PLAIN = Preprocessing(32, None, (0, 0, 0), (1, 1, 1))


class Reddest(nn.Module):
    """Names the brightest channel, through two batch norms or none."""

    def __init__(self, norms):
        super().__init__()
        self.norms, self.head = nn.Sequential(*(nn.BatchNorm2d(3) for _ in range(norms))), nn.Linear(3, 3)
        self.head.load_state_dict({"weight": torch.eye(3) * (3 if norms else 30), "bias": torch.zeros(3)})
        if norms:
            self.norms[0].running_mean.fill_(0.4)
            self.norms[0].running_var.fill_(0.01)

    def forward(self, images):
        return self.head(self.norms(images).mean((2, 3)))

    def get_classifier(self):
        return self.head


def tinted(folder, labels, tint):
    """Images that are brighter in the channel of their class, from a camera that adds `tint` to red."""
    rng = np.random.default_rng(0)
    for number, label in enumerate(labels):
        colour = rng.normal(85, 7, 3) + 50 * np.eye(3)[label] + [tint, 0, 0]
        Image.new("RGB", (32, 32), tuple(colour.astype(int))).save(folder / f"{number}.png")
    return [folder / f"{number}.png" for number in range(len(labels))]


def fit(model, files, frozen=False):
    site = SiteImages.of(model, files, None)
    return site.table, fit_to_images(model, site, None, frozen)[0]


def accuracies(folder, norms, labels, tint):
    model = Classifier("", Reddest(norms), "rgb", PLAIN).eval()
    before, after = fit(model, tinted(folder, labels, tint))
    torch.testing.assert_close(predictions_of(model, after.samples).logits, after.logits, atol=1e-4, rtol=0)
    return [float((table.predicted == torch.tensor(labels)).float().mean()) for table in (before, after)]


@pytest.mark.parametrize("norms", [2, 0])
def test_a_tinted_camera_is_corrected(tmp_path, norms):
    before, after = accuracies(tmp_path, norms, [0, 1, 2] * 40, tint=45)
    assert before < 0.85 and after > 0.97


@pytest.mark.parametrize("norms", [2, 0])
@pytest.mark.parametrize("labels", [[1], [0, 2, 2], [1] * 80, [0] * 74 + [1, 2] * 3], ids=len)
def test_few_images_and_uneven_classes_do_no_harm(tmp_path, norms, labels):
    assert accuracies(tmp_path, norms, labels, tint=0) == [1, 1]


@pytest.mark.parametrize("frozen", [False, True])
def test_late_statistics_that_training_froze_stay(tmp_path, frozen):
    model = Classifier("", Reddest(2), "rgb", PLAIN).eval()
    fit(model, tinted(tmp_path, [0, 1, 2] * 10, 35), frozen)
    early, late = model.backbone.norms
    assert early.running_mean[0] > 0.45 and bool(late.running_mean.any()) != frozen


def test_statistics_stay_where_the_first_labels_are_of_few_classes(tmp_path, monkeypatch):
    monkeypatch.setattr("sagnet_rp.training.test_time.margin", lambda logits: 1.0)  # as uninformative as under a shift
    model = Classifier("", Reddest(2), "rgb", PLAIN).eval()
    fit(model, tinted(tmp_path, [1] * 28 + [0, 2], 0))
    assert not model.backbone.norms[1].running_mean.any() and not model.backbone.head.bias.any()


def test_a_shift_that_hides_the_classes_is_not_blamed_on_the_images_alone(tmp_path):
    model = Classifier("", Reddest(2), "rgb", PLAIN).eval()
    site = SiteImages.of(model, tinted(tmp_path, [0, 1, 2] * 10, tint=85), None)
    (step,) = fit_to_images(model, site, None)[1]
    assert step.startswith("The model puts most of the images into few classes") and "--labels" in step


def test_blended_statistics_are_those_of_all_the_images(tmp_path):
    views = torch.randint(256, (150, 32, 32, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    views[30:] //= 3
    model = Classifier("", Reddest(1), "rgb", PLAIN).eval()
    (layer,) = model.backbone.norms
    for number, view in enumerate(views):
        Image.fromarray(view.numpy()).save(tmp_path / f"{number}.png")
    blend_statistics(model, [layer], 0.75, [Sample(str(tmp_path / f"{n}.png"), "", "", "") for n in range(150)])
    pixels = views.numpy().reshape(-1, 3) / 255
    np.testing.assert_allclose(layer.running_mean, 0.25 * 0.4 + 0.75 * pixels.mean(0), rtol=1e-4)
    np.testing.assert_allclose(layer.running_var, 0.25 * 0.01 + 0.75 * pixels.var(0), rtol=5e-4)
    assert not layer._forward_pre_hooks


@pytest.mark.parametrize(
    "name, options",
    [
        ("test_vit", {"img_size": 32}),
        ("test_convnext", {}),
        ("deit_tiny_distilled_patch16_224", {"img_size": 32, "depth": 1}),
    ],
)
def test_folded_prototypes_give_the_logits_that_were_promised(name, options):
    torch.manual_seed(0)
    model = Classifier(name, timm.create_model(name, num_classes=4, **options), "abcd", PLAIN).eval()
    views = [(torch.rand(20, 1, 1, 3) * torch.rand(20, 32, 32, 3) * 255).byte()]
    logits, features = run_network(model, model.with_features, PLAIN, views, "float32")
    promised = fold_prototypes(model, logits, features, torch.arange(20) < 15, 0.5)
    torch.testing.assert_close(model(PLAIN.to_input(views[0])).detach(), promised, atol=1e-5, rtol=0)
    assert not torch.allclose(promised, logits, atol=1e-3)


@pytest.mark.usefixtures("undrawn")
def test_the_new_run_is_an_ordinary_one_made_in_three_passes(cli, run, pictures, tmp_path, contents):
    stored, seen, out = contents(run), [], tmp_path / "adapted"

    def count(module, inputs):
        seen.append(len(inputs[0]) * (isinstance(module, nn.Conv2d) and module.in_channels == 3))

    before = predict(run, pictures / "sketch").predictions
    assert (run / "calibration.json").exists()
    with nn.modules.module.register_module_forward_pre_hook(count):
        done = cli("adapt", run, pictures / "sketch", "--out", out, "--json").json
    assert sum(seen) == 3 * 21 and stored.items() <= contents(run).items()
    after = predict(out, pictures / "sketch").predictions
    assert done["changed"] == sum(old.label != new.label for old, new in zip(before, after, strict=True))
    assert after[0].probability != before[0].probability and after[0].confidence

    result, found = json.loads((out / "result.json").read_text()), evaluate(out)
    assert result["adaptation"]["kind"] == "adapt" and found.roles["sketch"] == "after adapting"
    assert result["target_scores"] == found.target_scores and not found.unseen_images
    assert "no held-out scores" in found.report.read_text()
    assert cli("export", out, "--format=safetensors").status == 0
    assert "exists" in cli("adapt", run, pictures, "--out", out).err


def test_names_folders_and_copies_decide_nothing_and_no_source_is_needed(run, pictures, tmp_path):
    first = adapt(run, pictures / "sketch", out=tmp_path / "first")
    record = json.loads((run / "run.json").read_text())
    record["settings"]["data"]["root"] = str(tmp_path / "gone")
    (run / "run.json").write_text(json.dumps(record))
    (flat := tmp_path / "flat").mkdir()
    for number, path in enumerate(sorted(pictures.glob("sketch/*/*.png")) * 2):
        shutil.copy(path, flat / f"{99 - number}.png")
    (flat / "cut.png").write_text("text")
    (flat / "vanished.png").symlink_to("nowhere.png")
    Image.new("RGB", (32, 32)).save(flat / "black.png")

    second = adapt(run, flat, out=tmp_path / "second")
    assert (second.pictures, len(second.left_out), second.target_accuracy) == (21, 3, {})
    torch.testing.assert_close(*(load_model(done.out).state_dict() for done in (first, second)), atol=1e-4, rtol=0)
    with pytest.raises(UserError, match=r"no image to adapt to: .*cut\.png"):
        adapt(run, flat / "cut.png", flat / "black.png", out=tmp_path / "third")
    assert not (tmp_path / "third").exists()


@pytest.mark.usefixtures("undrawn")
def test_images_that_adapt_did_not_see_are_scored_apart(run, pictures, tmp_path):
    out = adapt(run, pictures.glob("sketch/*/[0-3].png"), out=tmp_path / "adapted").out
    assert json.loads((out / "result.json").read_text())["target_accuracy"] == {}
    found, rest = evaluate(out), predict(out, pictures.glob("sketch/*/[4-6].png")).predictions
    assert found.unseen_images == {"sketch": 9}
    assert found.unseen_accuracy["sketch"] == pytest.approx(np.mean([f"/{one.label}/" in one.path for one in rest]))
    assert [scores.target_scores for scores in read_further_scores(out)] == [found.target_scores]
