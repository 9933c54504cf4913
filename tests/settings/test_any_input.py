"""Whatever a config or a command line holds, the outcome is settings or a short error."""

import json
import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagnet_rp.cli.parsing import add_settings, command_parser, read_settings, settings_of
from sagnet_rp.errors import UserError
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings.decoder import DecoderSettings
from sagnet_rp.settings.loading import FOLDERS, find_config, load_settings, shipped_configs
from sagnet_rp.settings.style import StylizeSettings
from sagnet_rp.settings.train import TrainSettings

ROUNDS = int(os.environ.get("SAGNET_RP_FUZZ_ROUNDS", "100"))
VALUES = [
    *["", "0", "1", "2", "-1", "-1e-3", "0.5", "1e400", "nan", "9" * 400, "9" * 5000, "none", "null", "true", "no"],
    *["fast", "erm", "~nobody-here/x", "a,b", "é", "\udce9", "\x1b", "-", "--", "a b", "[]", "[1, 2]", "[[1], {}]"],
    *["{}", "{a: }", "{class: [1]}", "{preset: {}}", "{args: 1}", "[", "{a", "*a", "&a x", "!!set {a}", '"\\0"'],
    *["!!binary aGk=", "!!timestamp 2020-01-01", "!!python/name:os.system", '"\\Uffffffff"', "[null]", "!!float .nan"],
]
MODELS = pytest.mark.parametrize("model", [TrainSettings, DecoderSettings, StylizeSettings])


def settles(read):
    try:
        settings = read()
    except UserError as error:
        assert len(str(error)) < 3000
        assert str(error).count("\n") < 3
        return False
    settings.model_dump()
    return True


def draw_pairs(rng, model):
    names = [name for name, _ in settings_of(model)]
    for _ in range(rng.randint(1, 2)):
        name = rng.choice([*names, "base", "overlay", "format", "<<", "layers.x", "layers.x.args", "algorithm.args.a"])
        yield rng.choice([name] * 6 + [name.rpartition(".")[0], f"{name}.x", f"{name}."]), rng.choice(VALUES)


@MODELS
def test_any_flags(model):
    rng, outcomes = random.Random(0), set()
    parser = command_parser("test", "")
    add_settings(parser, model)
    for _ in range(ROUNDS):
        forms = ([[f"--{name}", value], [f"--{name}={value}"], [f"--{name}"]] for name, value in draw_pairs(rng, model))
        words = [word for form in forms for word in rng.choice(form)]
        outcomes.add(settles(lambda words=words: read_settings(parser.parse_args(words), model)))
    assert outcomes == {True, False}


@MODELS
def test_any_values_in_a_config(model, tmp_path):
    rng, outcomes, path = random.Random(0), set(), tmp_path / "config.yaml"
    for _ in range(ROUNDS):
        path.write_bytes(os.fsencode("\n".join(f"{name}: {value}" for name, value in draw_pairs(rng, model))))
        outcomes.add(settles(lambda: load_settings(model, path)))
    assert outcomes == {True, False}


def test_any_damage_to_a_config(tmp_path):
    rng, outcomes, path = random.Random(0), set(), tmp_path / "config.yaml"
    for name in rng.choices([name for folder in FOLDERS for name in shipped_configs(folder)], k=ROUNDS):
        text = bytearray(find_config(name).read_bytes())
        start = rng.randrange(len(text))
        text[start : start + rng.randrange(4)] = rng.choices(b":-[]{}&*!#|>'\"\n\t ,.\xff\x00", k=rng.randrange(3))
        path.write_bytes(text)
        outcomes.add(settles(lambda: run_settings([path])))
    assert outcomes == {True, False}


@given(st.text(st.characters(max_codepoint=0xFFFF, exclude_categories=["Cs"])), st.floats(1e-9, 9), st.booleans())
def test_values_survive_a_file_and_a_round_trip(tmp_path_factory, method, lr, freeze):
    path = tmp_path_factory.getbasetemp() / "agree.yaml"
    path.write_text(json.dumps({"method": f"m{method}", "optimizer": {"lr": lr}, "model.freeze_norm": freeze}))
    settings = run_settings([path])
    assert (settings.method, settings.optimizer.lr, settings.model.freeze_norm) == (f"m{method}", lr, freeze)
    assert run_settings([settings.tree()]) == settings
