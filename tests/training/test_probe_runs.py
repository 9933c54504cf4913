import shutil

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn.functional import normalize

from sagnet_rp import load_model


@pytest.fixture
def probe(cli, tiny, vit, tmp_path):
    def run(out, *flags):
        return cli("train", "-c", "probe", tiny, *vit, *flags, "--out", tmp_path / out, "--json")

    return run


def head(run):
    return load_model(run).backbone.head.weight


def test_only_the_classifier_learns_and_further_runs_make_no_pass(probe, vit_file, tmp_path, passes, empty_cache):

    result = probe("a").json
    assert result["selection"] == "leave_one_source_out" and result["val_accuracy"] > 0.6
    scores = result["probe"]["scores"]
    assert scores[f"{result['probe']['penalty']:g}"] == max(scores.values()) and len(scores) == 5
    saved = load_model(tmp_path / "a").backbone.state_dict()
    assert all(torch.equal(saved[name], value) for name, value in load_file(vit_file).items())
    assert probe("b", "--data.target=art", "--seed=1", "--model.probe.penalties=3", "--algorithm=coral").json
    assert sum(passes) == 63


def test_no_target_reaches_a_choice(probe, pictures, tmp_path):
    black = shutil.copytree(pictures, tmp_path / "black")
    for path in (black / "sketch").rglob("*.png"):
        Image.new("RGB", (32, 32)).save(path)
    assert probe("a").json["probe"] == probe("b", "--data.root", black).json["probe"]
    torch.testing.assert_close(head(tmp_path / "a"), head(tmp_path / "b"))


def test_a_single_source_chooses_by_validation(probe):
    result = probe("a", "--data.sources=art").json
    assert result["selection"] == "source_validation"
    assert result["val_accuracy"] == pytest.approx(max(result["probe"]["scores"].values()))


@pytest.mark.parametrize(
    "flags",
    [
        "--algorithm=mixup --data.views=2 --data.symmetry=mirror",
        "--algorithm=dann --average.kind=swad",
        "--algorithm=fishr --optimizer.sam=0.05 --average.kind=ema",
    ],
)
def test_algorithms_train_on_frozen_features(cli, probe, tmp_path, flags):
    result = probe("a", *flags.split(), "--optimizer.lr=0.01").json
    assert result["selected_step"] in (2, 4)
    assert cli("evaluate", tmp_path / "a", "--json").json["target_accuracy"] == result["target_accuracy"]


def test_steps_minimise_the_probes_own_objective(probe, tmp_path):
    """With whole-source batches and a penalty of no weight, the probe's solution is where the steps stay."""
    flags = ["--model.probe.penalties=1", "--data.per_domain=12", "--selection.rule=last_step", "--optimizer.name=sgd"]
    flags += ["--optimizer.lr=1e-4", "--optimizer.warmup_steps=0"]
    assert probe("solved", flags[0]).json
    assert probe("still", *flags, "--algorithm=sd", "--algorithm.args.weight=0").json
    assert probe("moved", *flags, "--algorithm=sd", "--algorithm.args.weight=0.1").json
    solved, still, moved = (head(tmp_path / name) for name in ("solved", "still", "moved"))
    assert (still - solved).norm() < 0.01 * (moved - solved).norm()


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--model.adversary.weight=0.1", "model.adversary.weight"),
        ("--model.sr.enabled=true", "model.sr"),
        ("--model.probe.views=2", "--model.probe.views"),
        ("--optimizer.lr=0.1", "optimizer.lr would do nothing"),
        ("--data.augment.flip=0.5", "data.augment.flip would do nothing"),
        ("--config=strong_augment", "does not go with strong_augment"),
        ("--data.augment.fourier=0.5", "data.augment.fourier"),
        ("--algorithm=miro", "only the pooled features"),
        ("--data.size=40", "multiple of 16, such as 48"),
        ("--model.text.prompts=a photo", "no {} to put the name in"),
        ("--model.text.enabled=true", "no text tower is known for test_vit"),
    ],
)
def test_what_a_probe_cannot_do_is_refused_by_name(probe, tmp_path, flag, named):
    outcome = probe("a", flag)
    assert outcome.status == 2 and named in outcome.err and not (tmp_path / "a" / "run.json").exists()


def test_a_classifier_starts_from_the_class_names(probe, tiny_clip, pictures, tmp_path, monkeypatch):
    import open_clip

    clip, tower = tiny_clip
    flags = ["--model.text.enabled=true", f"--model.text.tower={tower}", "--model.text.names.owl=night bird"]
    flags += ["--model.text.prompts", "a {}", "the {} here"]
    assert probe("held", *flags, "--model.probe.penalties=1e9").json
    model = load_model(tmp_path / "held")
    images = torch.stack([model.preprocessing(path) for path in sorted(pictures.rglob("0.png"))])
    prompts = [prompt.format(name) for name in ("cat", "dog", "night bird") for prompt in ("a {}", "the {} here")]
    text = normalize(clip.encode_text(open_clip.tokenize(prompts), True).view(3, 2, -1).mean(1))
    expected = model.with_features(images)[1] @ clip.visual.proj @ text.T
    torch.testing.assert_close(model(images) / model(images).norm(), expected / expected.norm(), atol=1e-4, rtol=0)

    monkeypatch.delattr(open_clip, "create_model")  # what the tower gave is cached
    assert probe("blended", *flags, "--model.probe.penalties=0.01", "--model.blend=1").json
    torch.testing.assert_close(head(tmp_path / "blended"), head(tmp_path / "held"), atol=1e-4, rtol=0)
    assert "no class 'bat'" in probe("wrong", *flags, "--model.text.names.bat=x").err


def test_all_broken_files_are_named_at_once(probe, pictures, tmp_path):
    root = shutil.copytree(pictures, tmp_path / "data")
    for name in ("art/cat/0.png", "sketch/owl/1.png"):
        (root / name).write_bytes((root / name).read_bytes()[:200])
    outcome = probe("a", "--data.root", root)
    assert outcome.status == 2 and "art/cat/0.png" in outcome.err and "sketch/owl/1.png" in outcome.err
    assert len(probe("b", "--data.root", root, "--data.broken=tolerate").json["broken_files"]) == 2
