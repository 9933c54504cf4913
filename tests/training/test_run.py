import json
import re
import shutil

import pytest
import torch
from PIL import Image
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sagnet_rp import load_model
from sagnet_rp.evaluation.metrics import domain_scores, summary_scores, tally
from sagnet_rp.models.classifier import plain_weights
from sagnet_rp.runs.config import run_settings
from sagnet_rp.runs.run import save_model
from sagnet_rp.settings.loading import FOLDERS, shipped_configs
from sagnet_rp.training.validation import Selection

TESTED_ELSEWHERE = "imagenet16|stylized|student|clip|dinov2|^probe|siglip|zero_shot"  # they need files of their own
SHIPPED = [name for folder in FOLDERS for name in shipped_configs(folder)]
TRAINING_CONFIGS = [name for name in SHIPPED if not re.search(TESTED_ELSEWHERE, name)]


@pytest.mark.parametrize("config", TRAINING_CONFIGS)
def test_every_shipped_config_runs(cli, tiny, tmp_path, config):
    short = ("--trainer.max_steps", 2, "--data.augment.start_size", "none")  # tiny images cannot start smaller
    short += ("--adaptation.target_share", 1) if config == "mme" else ()
    result = cli("train", "-c", config, tiny, *short, "--out", tmp_path, "--json").json
    assert result == json.loads((tmp_path / "result.json").read_text())
    assert list(result["target_accuracy"]) == ["sketch"] and result["selected_step"] == 2
    assert result["method"] == run_settings([config]).method
    assert (result["clipped_share"] is None) == (result["settings"]["model.adversary.weight"] == 0)


def test_the_run_folder_explains_itself(tiny_run):
    result = json.loads((tiny_run / "result.json").read_text())
    expected = {"format": 3, "method": "sagnet", "sources": ["art", "photo"], "targets": ["sketch"], "seed": 0}
    expected |= {"classes": ["cat", "dog", "owl"], "selection": "source_validation", "target_images": {"sketch": 21}}
    assert result.items() >= (expected | {"split": "random", "weights": "random"}).items()
    assert result["val_accuracy"] == pytest.approx(sum(result["source_accuracy"].values()) / 2)
    tags = EventAccumulator(str(tiny_run / "tensorboard")).Reload().Tags()
    assert {"loss/content", "loss/style", "loss/adversarial", "train_accuracy/art", "val_accuracy/photo"} <= {
        *tags["scalars"]
    }
    assert tags["images"] == ["augmented_batch"] and not any("sketch" in tag for tag in tags["scalars"])


def test_a_runs_config_repeats_it(cli, tiny_run, tmp_path):
    assert cli("train", "-c", tiny_run / "config.yaml", "--out", tmp_path).status == 0
    torch.testing.assert_close(load_model(tmp_path).state_dict(), load_model(tiny_run).state_dict(), rtol=0, atol=0)


def test_evaluate_reproduces_a_run_from_a_moved_dataset(cli, tiny_run, pictures, tmp_path):
    moved = shutil.copytree(pictures, tmp_path / "moved")
    found = cli("evaluate", tiny_run, "--data.root", moved, "--plot", tmp_path / "c.png", "--device=cpu", "--json").json
    result = json.loads((tiny_run / "result.json").read_text())
    assert all(found[key] == result[key] for key in ("val_accuracy", "target_accuracy", "target_images"))
    model = load_model(tiny_run)
    for number, label in enumerate(model.classes):
        images = torch.stack([model.preprocessing(path) for path in (moved / "sketch" / label).iterdir()])
        assert found["class_accuracy"]["sketch"][label] == int((model(images).argmax(1) == number).sum()) / 7
    assert Image.open(tmp_path / "c.png").width > 300
    assert "owl" in cli("evaluate", tiny_run, "--plot", tmp_path / "c.png").out


def test_no_target_image_reaches_training_or_selection(cli, tiny, pictures, tmp_path, monkeypatch):
    """Targets turn black: the run must be the same, and no black image may meet a model before it is saved."""
    black = shutil.copytree(pictures, tmp_path / "black")
    for path in (black / "sketch").rglob("*.png"):
        Image.new("RGB", (32, 32)).save(path)
    seen, saved, save = {False: 0, True: 0}, [], save_model
    monkeypatch.setattr("sagnet_rp.training.pipeline.save_model", lambda *args: saved.append(save(*args)))

    def watch(module, inputs):
        if isinstance(module, torch.nn.Conv2d) and module.in_channels == 3:
            seen[bool(saved)] += int((inputs[0].std((2, 3)).amax(1) < 1e-6).sum())

    flags = ["train", "-c", tiny, "--average.kind", "ema", "--average.norm_batches", 2, "--json"]
    with torch.nn.modules.module.register_module_forward_pre_hook(watch):
        first = cli(*flags, "--data.root", black, "--out", tmp_path / "a").json
    assert seen == {False: 0, True: 21}
    second = cli(*flags, "--out", tmp_path / "b").json
    assert (first["val_scores"], first["selected_step"]) == (second["val_scores"], second["selected_step"])
    torch.testing.assert_close(*(load_model(tmp_path / name).state_dict() for name in "ab"), rtol=0, atol=0)


def tally_of(confusion):
    counts = torch.tensor(confusion)
    return torch.stack([counts.diag(), counts.sum(1), counts.sum(0)])


@pytest.mark.parametrize(
    ("flag", "step"),
    [
        ("metric=accuracy", 1),
        ("metric=balanced_accuracy", 2),
        ("metric=macro_f1", 2),
        ("metric=worst_domain", 3),
        ("rule=last_step", 4),
    ],
)
def test_the_checkpoint_is_the_best_by_the_chosen_metric(cli, tiny, tmp_path, monkeypatch, flag, step):
    script = [  # confusions of art and photo at each step
        ([[90, 0], [10, 0]], [[70, 20], [10, 0]]),
        ([[80, 10], [0, 10]], [[50, 40], [0, 10]]),
        ([[71, 19], [10, 0]], [[71, 19], [10, 0]]),
        ([[0, 90], [10, 0]], [[0, 90], [10, 0]]),
    ]
    weights = []

    def validate(self, trainer, backbone):
        weights.append(plain_weights(backbone))
        scores = summary_scores(dict(enumerate(map(tally_of, script[self.step - 1]))))
        return {f"val/{name}": score for name, score in scores.items()}, 1.0

    monkeypatch.setattr(Selection, "validate", validate)
    result = cli("train", "-c", tiny, "--trainer.val_every=1", f"--selection.{flag}", "--out", tmp_path, "--json").json
    assert result["selected_step"] == step
    torch.testing.assert_close(dict(load_model(tmp_path).backbone.state_dict()), weights[step - 1], rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_scores_agree_with_scikit_learn():
    torch.manual_seed(0)
    labels, predictions = torch.randint(3, (50,)), torch.randint(4, (50,))
    confusion = tally(predictions, labels, 5)
    expected = [accuracy_score(labels, predictions), balanced_accuracy_score(labels, predictions)]
    assert [*domain_scores(confusion).values()] == pytest.approx(
        [*expected, f1_score(labels, predictions, average="macro")]
    )
    assert summary_scores({"a": confusion, "b": tally(labels, labels, 5)})["worst_domain"] == pytest.approx(expected[0])


@pytest.mark.parametrize(
    ("flags", "sources", "targets"),
    [
        (["--data.target"], 3, 0),
        (["--data.target", "--data.sources", "art"], 1, 2),
        (["--data.target", "art", "photo"], 1, 2),
    ],
)
def test_any_sources_and_targets(cli, tiny, tmp_path, monkeypatch, flags, sources, targets):
    monkeypatch.chdir(tmp_path)
    result = cli("train", "-c", tiny, *flags, "--json").json
    assert (len(result["source_accuracy"]), len(result["target_accuracy"])) == (sources, targets)
    assert (tmp_path / "runs" / "sagnet" / ("+".join(result["targets"]) or "all") / "seed0" / "result.json").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--trainer.max_step", 3], ["--trainer.max_step", "--trainer.max_steps"]),
        (["--data.target", "skech"], ["skech", "art, photo, sketch"]),
        (["--model.backbone", "resnet81"], ["resnet81", "resnet18"]),
        (["--model.backbone", "resnet18.tv"], ["'tv'", "resnet18.tv_in1k"]),
        (["--model.stride", 7], ["model.stride", "2, 4, 8, 16, 32"]),
        (["--model.sr.rp", "papr"], ["papr", "paper"]),
        (["--optimizer.lr", "fast"], ["optimizer.lr", "'fast'"]),
        (["-c", "pacs/sagnett"], ["pacs/sagnett", "pacs/erm"]),
        (["-c", "typo.yaml"], ["'learning_rate'", "lr, classifier_lr_factor, momentum"]),
    ],
)
def test_a_mistake_is_refused_with_the_choices_before_anything_is_written(
    cli, tiny, tmp_path, monkeypatch, flags, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.yaml").write_text("optimizer:\n  learning_rate: 1e-3\n")
    outcome = cli("train", "-c", tiny, *flags, "--out", "run")
    assert outcome.status == 2 and all(word in outcome.err for word in words) and len(outcome.err.splitlines()) <= 2
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("config", ["pacs/sagnet_rp", "pacs/sagnet_rp_binary"])
def test_bf16_trains(cli, tiny, tmp_path, recwarn, config):
    flags = ["--trainer.precision=bf16", "--trainer.max_steps=1", "--data.per_domain=2"]
    assert cli("train", "-c", config, tiny, *flags, "--out", tmp_path, "--json").json["precision"] == "bf16"


def test_a_vit_trains_with_a_layer(cli, tiny, tmp_path):
    flags = [
        "--model.backbone=test_vit",
        "--model.stride=none",
        "--layers.mixstyle.strides=[1,2]",
        "--model.sr.enabled",
        "--model.adversary.weight=1",
    ]
    assert (
        cli("train", "-c", "pacs/mixstyle", tiny, *flags, "--out", tmp_path, "--json").json["clipped_share"] is not None
    )
    assert load_model(tmp_path)(torch.zeros(1, 3, 32, 32)).shape == (1, 3)


def test_real_pacs_trains_on_its_official_split(cli, shared, tiny, tmp_path):
    flags = [
        "--data.root",
        shared / "data/pacs",
        "--data.target=photo",
        "--data.sources=art_painting",
        "--data.cache=none",
    ]
    result = cli("train", "-c", tiny, *flags, "--data.workers=0", "--out", tmp_path, "--json").json
    assert (result["split"], result["target_images"], len(result["classes"])) == ("official", {"photo": 1670}, 7)
