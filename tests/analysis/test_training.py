import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sagnet_rp import load_model, shape_bias
from sagnet_rp.experiments.one_run import run_training
from sagnet_rp.runs.config import run_settings


def as_flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name}", value)]


def test_the_callback_logs_the_models_figures_and_changes_no_weight(tiny, stimuli):
    mixed = tiny | {"layers": {"mix": {"class": "sagnet_rp.layers.MixStyle", "strides": [4]}}}
    logged = {"shape_bias": {"stimuli": stimuli, "every": 2, "readout": "triplet"}, "out": "logged"}
    run_training(run_settings(["demo"], mixed | logged))
    run_training(run_settings(["demo"], mixed | {"out": "plain"}))
    model = load_model("logged")
    torch.testing.assert_close(model.state_dict(), load_model("plain").state_dict(), rtol=0, atol=0)

    events = EventAccumulator(str(next(Path("logged").rglob("events.out*")).parent)).Reload()
    curve = events.Scalars("shape_bias/triplet_32px")
    assert [point.step for point in curve] == [0, 2, 3]
    assert curve[-1].value == pytest.approx(shape_bias(model, stimuli, size=32, readout="triplet")["shape_bias"])


def test_the_study_trains_erm_and_each_weight_and_keeps_finished_runs(cli, tiny, stimuli):
    command = ["adversary-study", "-c", "demo", *as_flags(tiny), "--stimuli", stimuli, "--out", "study"]
    rows = cli(*command, "--json").json
    assert {row["run"]: row["weight"] for row in rows} == {"erm": None, "sagnet-0": 0, "sagnet-0.1": 0.1, "sagnet-1": 1}
    for row in rows:
        stored = json.loads(Path("study", row["run"], "result.json").read_text())
        assert stored["settings"]["model.adversary.weight"] == (row["weight"] or 0)
        assert stored["settings"]["model.sr.enabled"] == (row["run"] != "erm")
        assert row["clipped_share"] == stored["clipped_share"]
    last = rows[-1]
    alone = shape_bias(load_model("study/sagnet-1"), stimuli, size=32)
    assert last["cues"] == alone | {"model": "sagnet-1"}
    assert last["pairs"] == cli("domain-gap", "study/sagnet-1", "--json").json[0]["pairs"]
    between, *to_target = (pair["a_distance"] for pair in last["pairs"])
    assert last["a_distance"]["between sources"] == between
    assert last["a_distance"]["sources to target"] == pytest.approx(sum(to_target) / 2)
    assert Image.open("study/adversary-study.png").width > 500

    again = cli(*command, "--weights", 1)
    assert again.err.count("stored result") == 2
    assert "clipped steps" in again.out


def test_the_study_refuses_bad_stimuli_before_it_trains(cli, tiny):
    outcome = cli("adversary-study", "-c", "demo", *as_flags(tiny), "--stimuli", "nowhere", "--out", "study")
    assert outcome.status == 2
    assert not Path("study").exists()


def test_the_demo_shows_erm_beside_sagnet(cli):
    command = ["demo", "--trainer.max_steps", 1, "--data.size", 32, "--data.sources", "neon", "--data.per_domain", 2]
    erm, sagnet = cli(*command, "--json").json
    assert [(row["method"], row["readout"], row["trials"]) for row in (erm, sagnet)] == [
        ("erm", "direct", 240),
        ("sagnet", "direct", 240),
    ]
    lines = [line.split() for line in cli(*command).out.splitlines()]
    assert ["ERM", "SagNet"] in lines
    assert ["shape", "%", *(f"{100 * row['shape_accuracy']:.1f}" for row in (erm, sagnet))] in lines
