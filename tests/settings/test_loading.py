from pathlib import Path
from typing import Any

import pytest
from pydantic import Field

from sagnet_rp.cli.parsing import add_settings, command_parser, overrides, read_settings
from sagnet_rp.errors import UserError
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings import loading
from sagnet_rp.settings.base import Settings
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.settings.decoder import DecoderSettings
from sagnet_rp.settings.loading import find_config, load_settings, read_config
from sagnet_rp.settings.train import TrainSettings


class Plugin(Settings):
    name: Any = Field("plain", alias="class")
    args: dict[str, Any] = Field(default_factory=dict)


class Host(Settings):
    plugin: Plugin = Plugin()


@pytest.fixture
def config(tmp_path):
    def write(text, name="mine"):
        (tmp_path / f"{name}.yaml").write_text(text)
        return tmp_path / f"{name}.yaml"

    return write


def from_flags(model, *words):
    parser = command_parser("test", "")
    add_settings(parser, model)
    args = parser.parse_args([str(word) for word in words])
    return run_settings(args.config, overrides(args)) if model is TrainSettings else read_settings(args, model)


def test_python_says_what_flags_say():
    flags = "-c pacs/sagnet cpu --data.root /d --data.size 64 --model.sr.rp.rate 0.5 --model.sr.rp fast"
    keywords = {"model.sr.rp.rate": 0.5, "model.sr.rp": "fast", "model.weights": "random"}
    python = run_settings(
        ["pacs/sagnet", find_config("cpu"), {"data": {"size": 64}}], {"data": {"root": Path("/d")}, **keywords}
    )
    assert python == from_flags(TrainSettings, *flags.split(), "--model.weights", "random")
    assert (python.method, python.model.sr.rp.matrix, python.model.sr.rp.rate) == ("sagnet_rp", "fourier", 0.5)


def test_a_name_need_not_be_utf8():
    odd = "caf\udce9"
    settings = from_flags(TrainSettings, "--out", odd, "--method", odd, "--data.target", odd)
    assert (settings.out, settings.method, settings.data.target) == (Path(odd), odd, [odd])


def test_a_settings_object_takes_further_changes():
    data = run_settings([], {"data": DataSettings(size=64), "data.per_domain": 3}).data
    assert (data.size, data.per_domain) == (64, 3)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", ("a", {"x": "1"})),
        ("--plugin a", ("a", {"x": "1"})),
        ("--plugin.args.y 2", ("a", {"x": "1", "y": "2"})),
        ("--plugin b", ("b", {})),
        ("--plugin.args.y 2 --plugin b", ("b", {"y": "2"})),
        ("--plugin.args.y 2 --plugin.class b", ("b", {"y": "2"})),
    ],
)
def test_args_belong_to_their_class(config, flags, expected):
    config("plugin: a", "base")
    plugin = from_flags(Host, "-c", config("base: base.yaml\nplugin.args.x: 1"), *flags.split()).plugin
    assert (plugin.name, plugin.args) == expected


def test_a_layer_keeps_its_args_for_a_users_own_class():
    layer = {"class": "a.A", "strides": 4, "args": {"p": 1}}
    assert run_settings([{"layers.x": layer}], {"layers.x.class": "b.B"}).layers["x"].args == {"p": 1}


def test_a_class_passes_untouched():
    plugin = load_settings(Host, {"plugin": {"class": "a", "args": {"x": 1}}}, plugin=Path).plugin
    assert (plugin.name, plugin.args) == (Path, {})


def test_only_a_free_method_is_named_for_its_config(config):
    assert load_settings(DecoderSettings, config("base: decoder/efdm")).method == "efdm"
    assert load_settings(DecoderSettings, config("steps: 3", "efdm")).method == "efdm"
    assert run_settings([config("base: erm")]).method == "mine"


def test_methods_need_no_folder(tmp_path, monkeypatch):
    (tmp_path / "methods").mkdir()
    (tmp_path / "methods/novel.yaml").write_text("seed: 3")
    monkeypatch.setattr(loading, "SHIPPED", tmp_path)
    settings = run_settings(["novel"])
    assert (settings.method, settings.seed) == ("novel", 3)


@pytest.mark.parametrize("base", ["demo", "pacs/sagnet_rp", "pacs/mixstyle"])
@pytest.mark.parametrize("empty", ["data:\n  # size: 3", "data: null", "data: {}", "layers:", "model:\n sr:\n  rp:"])
def test_an_empty_group_changes_nothing(config, base, empty):
    expected = run_settings([base], {"method": "m", "data.size": 40})
    for configs in ([config(f"base: {base}\n{empty}")], [base, config(empty, "later")]):
        assert run_settings([*configs], {"method": "m", "data.size": 40}) == expected


def test_null_still_turns_a_setting_off(config):
    model = run_settings(["pacs/sagnet_rp", config("model.sr.rp: null\nmodel.adversary.clip:")]).model
    assert (model.sr.rp, model.adversary.clip) == (None, None)


@pytest.mark.parametrize(("word", "truth"), [("yes", True), ("On", True), ("1", True), ("no", False), ("", False)])
def test_overlay_is_read_like_any_truth_value(config, word, truth):
    assert read_config(config(f"overlay: {word}")).overlay is truth


def test_an_anchor_that_merges_can_be_merged_again(config):
    text = "plugin:\n args:\n  a: &a {x: 1}\n  b: &b {<<: *a, x: 2}\n  c: {<<: *b}"
    assert load_settings(Host, config(text)).plugin.args["c"] == {"x": "2"}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))
MISTAKES = {
    "overlay is true or false": "overlay: maybe",
    "data is a group": "data: none",
    "counting aliases": LAUGHS,
    "line 31: nested deeper": CHAIN,
    "line 1: nested deeper": "a: " + "[" * 2000,
    "a.a.a...: nested deeper": "a." * 400 + "a: 1",
    "inside its own anchor": "a: &a [*a]",
    "too long": "#" * 1_000_001,
    "set twice": "seed: 1\nseed: 2",
    "a key is a name": "[a]: 1",
    "does not fit its !!tag": "seed: !!int x",
    "its own base": "base: mine.yaml",
    "64 bases": f"base: [{'erm, ' * 65}]",
    "a config is a shipped name": "base: {a: b}",
    "Did you mean pacs/sagnet": "base: pacs/sagnt",
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_its_file_and_cause(config, message):
    with pytest.raises(UserError, match=rf"mine\.yaml.*{message}"):
        run_settings([config(MISTAKES[message])])
