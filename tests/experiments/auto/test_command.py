import json
import shutil
from itertools import count
from types import SimpleNamespace

import pytest
import torch

from sagnet_rp import adapt, load_model, predict, train
from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.errors import UserError
from sagnet_rp.experiments.auto import auto
from sagnet_rp.experiments.auto.symmetry import find_symmetry
from sagnet_rp.hardware import pick_precision
from sagnet_rp.models.probe import Anchor
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings.train import CANDIDATES
from sagnet_rp.training.pipeline import start_model

SMALL = {
    "base": "erm",
    "data": {"size": 32, "per_domain": 3, "val_fraction": 0.3, "augment": {"hue": 0}},
    "model": {"backbone": "test_resnet", "weights": "random"},
    "trainer": {"max_steps": 1, "device": "cpu", "precision": "float32"},
}
PROBE = SMALL | {"method": "frozen", "model.tuning": "probe", "model.probe.penalties": [0.001, 1]}
NAMED = PROBE | {"method": "named", "model.text.enabled": True, "model.probe.penalties": [1e6]}
TUNED = SMALL | {"method": "tuned"}


@pytest.fixture
def probe_file(tmp_path):
    (path := tmp_path / "frozen.yaml").write_text(json.dumps(PROBE))
    return path


def test_the_default_candidates_differ_in_kind_and_share_one_split():
    settings = [run_settings([name]) for name in CANDIDATES]
    kinds = [(one.model.tuning, one.model.text.enabled) for one in settings]
    assert kinds == [("probe", False), ("lp_ft", False), ("probe", True)]
    assert len({(one.data.split, one.data.val_fraction, one.data.split_seed) for one in settings}) == 1


def test_the_winner_is_a_run_on_every_domain_and_the_same_command_repeats_its_result(
    cli, pictures, probe_file, tmp_path
):
    command = "auto", pictures, "--out", tmp_path / "run", "--candidates", probe_file
    found = cli(*command, "--json").json
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert result["sources"] == found["sources"] == ["art", "photo", "sketch"] and result["method"] == found["winner"]
    assert result["probe"]["penalty"] == found["candidates"][0]["penalty"]
    assert load_model(tmp_path / "run").classes == ["cat", "dog", "owl"]
    assert found["estimate"]["accuracy"] > 0.6
    assert cli(*command, "--json").json == found
    assert f"expect an accuracy of about {found['estimate']['accuracy']:.1%}" in cli(*command).out
    changed = cli(*command, "--seed", 1)
    assert changed.status == 2 and "frozen: settings changed" in changed.err


def test_a_domains_figure_is_what_an_ordinary_run_scores_on_it(pictures, tmp_path):
    one_penalty = PROBE | {"model.probe.penalties": [0.001]}
    found = auto(pictures, out=tmp_path / "auto", candidates=[one_penalty])
    run = train(one_penalty, data={"root": pictures, "target": "photo"}, out=tmp_path / "run")
    assert found.estimate.by_domain["photo"] == pytest.approx(run.target_accuracy["photo"])


def test_a_target_reaches_no_choice_and_fine_tuning_joins_when_there_is_time(pictures, tmp_path):
    shutil.copytree(pictures, swapped := tmp_path / "swapped")
    for old, new in (("cat", "x"), ("dog", "cat"), ("x", "dog")):
        (swapped / "sketch" / old).rename(swapped / "sketch" / new)
    first, second = (
        auto(root, out=tmp_path / name, minutes=600, candidates=[PROBE, TUNED], data={"target": "sketch"})
        for name, root in (("first", pictures), ("second", swapped))
    )
    assert first.candidates == second.candidates and first.estimate == second.estimate
    assert first.candidates[1].score is not None and first.sources == ["art", "photo"]
    assert first.target_accuracy["sketch"] > second.target_accuracy["sketch"]
    assert "With two domains" in str(first) and not (tmp_path / "first/auto-trials").exists()


def test_fine_tuning_that_cannot_end_in_time_is_left_out_before_it_starts(pictures, tmp_path):
    endless = TUNED | {"trainer.max_steps": 10**9}
    found = auto(pictures, out=tmp_path, minutes=600, candidates=[PROBE, endless])
    assert found.winner == "frozen" and "it needs about --minutes" in found.candidates[1].skipped


def test_one_domain_says_what_it_cannot_estimate_and_a_missing_extra_is_no_obstacle(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr("sagnet_rp.models.open_clip_names.find_spec", lambda name: None)
    found = auto(pictures / "art", out=tmp_path / "run", minutes=1e-9, candidates=[NAMED, PROBE])
    assert "sagnet-rp[clip]" in found.candidates[0].skipped and found.winner == "frozen"
    assert found.estimate is None and "cannot be estimated" in str(found)
    with pytest.raises(UserError, match="no candidate could be tried"):
        auto(pictures, out=tmp_path / "none", candidates=[NAMED])


@pytest.mark.parametrize(("candidate", "warns"), [(PROBE, False), (TUNED, True)])
def test_a_small_validation_set_is_a_warning_only_where_it_chooses_a_checkpoint(pictures, tmp_path, candidate, warns):
    found = auto(pictures, out=tmp_path, candidates=[candidate])
    assert any("choose a checkpoint" in warning for warning in found.warnings) == warns


def test_class_names_that_mean_nothing_lose(pictures, tmp_path, monkeypatch):
    def nonsense(settings, classes, width, cache):
        return Anchor(torch.zeros(len(classes), width), torch.tensor([9.0, 0, 0]), torch.eye(width))

    monkeypatch.setattr("sagnet_rp.training.probe.text_anchor", nonsense)
    found = auto(pictures, out=tmp_path, minutes=600, candidates=[NAMED, PROBE])
    assert found.winner == "frozen" and set(found.estimate.chosen.values()) == {"frozen"}
    assert not found.candidates[0].knows_by_name


def test_class_names_that_need_no_training_win(pictures, tmp_path, monkeypatch):
    fitted = train(PROBE | {"model.probe.penalties": [1e-6]}, data={"root": pictures}, out=tmp_path / "probe")
    head = load_model(fitted).get_head()
    monkeypatch.setattr("sagnet_rp.training.probe.text_anchor", lambda *arguments: Anchor(*head))
    found = auto(pictures, out=tmp_path / "auto", minutes=600, candidates=[PROBE, NAMED])
    assert [candidate.knows_by_name for candidate in found.candidates] == [False, True]
    assert found.winner == "named" and "by their names" in str(found)


def test_mistakes_are_named_before_any_training(cli, pictures, probe_file, tiny_run, tmp_path):
    def refusal(root, *flags, out=tmp_path / "run"):
        outcome = cli("auto", root, "--out", out, "--candidates", probe_file, *flags)
        assert outcome.status == 2 and "Trying" not in outcome.err
        return outcome.err

    shutil.copytree(pictures, broken := tmp_path / "broken")
    (broken / "art/cat/0.png").write_bytes(b"no image")
    assert "0.png" in refusal(broken)
    assert "--minutes" in refusal(pictures, "--minutes", 0)
    assert "read as data" in refusal(broken, out=broken / "runs/mine")
    assert "two are called" in refusal(pictures, probe_file)
    assert "auto did not write" in refusal(pictures, out=tiny_run)


def test_the_clock_decides_nothing_and_slow_models_can_be_ruled_out(pictures, tmp_path, monkeypatch):
    ticks = count(step=1000)
    monkeypatch.setattr("sagnet_rp.experiments.auto.choosing.time", SimpleNamespace(monotonic=lambda: next(ticks)))
    slow = PROBE | {"method": "slow", "data.size": 1024}
    found = auto(pictures, out=tmp_path, candidates=[slow, PROBE, PROBE | {"method": "again"}], max_latency=0.5)
    assert "--max-latency" in found.candidates[0].skipped and found.candidates[2].score is not None


def test_the_forecast_after_adapting_is_what_adapt_gives(pictures, tmp_path):
    one_penalty = PROBE | {"model.probe.penalties": [0.001]}
    found = auto(pictures, out=tmp_path / "auto", candidates=[one_penalty], new_site=pictures / "art")
    run = train(one_penalty, data={"root": pictures, "target": "photo"}, out=tmp_path / "run")
    adapted = adapt(run, pictures / "photo", out=tmp_path / "adapted")
    assert found.estimate.by_domain["photo"] == pytest.approx(adapted.target_accuracy["photo"])


@pytest.mark.parametrize(("data", "expected"), [("digits", "none"), ("colon", "all")])
def test_real_images_tell_their_symmetry(shared, pretrained, data, expected):
    pretrained("vit_small_patch14_dinov2.lvd142m")
    settings = run_settings(["auto/dinov2_tuned"], {"data.root": shared / "data" / data, "data.views": 1})
    dataset = open_dataset(settings.data)
    model = start_model(settings, dataset.classes)
    model.precision = pick_precision("auto", model.device)
    assert find_symmetry(model, {one: dataset.domains.index(one.domain) for one in dataset.samples}) == expected


def test_with_a_new_site_it_ends_with_the_adapted_run(pictures, make_pictures, tmp_path):
    site = make_pictures(tmp_path / "site", ["new"], count=9, side=33)
    for _ in range(2):
        found = auto(pictures, out=tmp_path / "run", minutes=600, candidates=[PROBE, TUNED], new_site=site)
        assert found.adapted and json.loads((tmp_path / "run/result.json").read_text())["adaptation"]["pictures"] == 27
    assert "3 left-out sites ranged" in predict(found, site).outlook
