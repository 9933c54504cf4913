"""A run is what its name says, in whatever order the names come."""

from itertools import combinations, product

import pytest
import yaml

from sagnet_rp.errors import UserError
from sagnet_rp.runs.config import pieces_of, run_settings, settings_of_pieces
from sagnet_rp.settings.loading import FOLDERS, flatten, shipped_configs
from sagnet_rp.settings.slots import SLOTS, owners

NAMES = {kind: shipped_configs(folder) for folder, kind in FOLDERS.items()}
EVERY = [name for names in NAMES.values() for name in names]


@pytest.fixture(scope="module")
def pairs():
    """The settings or the error of each pair, in both orders. Each name is read once."""
    pieces = {name: pieces_of(name) for name in EVERY}

    def outcome(*names):
        try:
            return settings_of_pieces([piece for name in names for piece in pieces[name]], {})
        except UserError as error:
            return str(error)

    return {pair: (outcome(*pair), outcome(*pair[::-1])) for pair in combinations(EVERY, 2)}


def does(settings):
    """Read from the settings that decide, and not from their name."""
    model = settings.model
    return (
        bool(model.sr.enabled),
        model.adversary.weight > 0,
        bool(model.sr.rp),
        settings.algorithm.class_name,
        [*settings.layers],
    )


def test_no_name_is_in_two_slots():
    assert len({*EVERY}) == len(EVERY)


def test_the_order_of_two_names_decides_nothing(pairs):
    assert [pair for pair, (one, other) in pairs.items() if one != other] == []
    assert sum(not isinstance(one, str) for one, _ in pairs.values()) > len(pairs) / 2


def test_a_run_that_is_named_for_a_method_does_what_that_method_does(pairs):
    methods = {name: does(run_settings([name])) for name in NAMES["method"]}
    for pair, (settings, _) in pairs.items():
        if not isinstance(settings, str):
            for name in {
                *pair,
                "+".join(part for part in settings.method.split("+") if part not in NAMES["add-on"]),
            } & methods.keys():
                assert does(settings) == methods[name], pair
            unnamed = {"domainbed", "randconv"} if "auto/dinov2_tuned" in pair else {"domainbed"}  # it has its own
            assert {*pair} & (NAMES["add-on"].keys() - unnamed) <= {*settings.method.split("+")}, pair
            for family in ("clip", "dinov2"):
                assert family not in settings.method or family in settings.model.backbone, pair


def test_no_names_pair_a_backbone_with_a_rate_that_collapses_it(pairs):
    found = [settings for settings, _ in pairs.values() if not isinstance(settings, str)]
    for names in product(
        NAMES["backbone"], NAMES["tuning"].keys() - {"zero_shot"}, ("custom", "pacs/strong"), ([], ["domainbed"])
    ):
        found.append(run_settings([*names[:3], *names[3], "erm", "cpu"]))
    for settings in found:
        model, optimizer = settings.model, settings.optimizer
        if not model.is_frozen and (model.backbone.lower().startswith("vit") or model.freeze_norm):
            assert optimizer.name != "sgd" and optimizer.lr <= 1e-4, settings.method


@pytest.mark.parametrize("slot", SLOTS)
def test_a_name_sets_only_what_its_slot_owns(slot):
    for name in NAMES[slot]:
        (piece,) = pieces_of(name)
        assert [key for key in flatten(piece.tree) if slot not in owners(key)] == [], name


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("pacs/strong erm", {"method": "erm", "model.sr.enabled": False, "trainer.max_steps": 1700}),
        ("pacs/sagnet_rp sagnet", {"method": "sagnet", "model.sr.rp": None}),
        (
            "custom_clip clip_b16",
            {"model.tuning": "probe", "model.backbone": "vit_base_patch16_clip_quickgelu_224.openai"},
        ),
        ("pacs/clip cpu", {"method": "clip", "model.backbone": "vit_base_patch32_clip_quickgelu_224.openai"}),
        ("cpu domainbed", {"optimizer.lr": 5e-5}),
        ("pacs/sagnet cpu", {"model.backbone": "resnet18.a1_in1k", "optimizer.lr": 1e-3, "data.size": 160}),
        ("pacs dinov2 cpu", {"method": "erm", "data.size": 154}),
        ("pacs mixstyle+coral swad", {"method": "coral+mixstyle+swad"}),
    ],
)
def test_what_combinations_mean(cli, names, expected):
    found = flatten(cli("configs", *names.split(), "--json").json)
    assert {key: found[key] for key in expected} == expected and not any(
        "mixstyle" in k for k in found if "strong" in names
    )
    assert flatten(yaml.safe_load(cli("configs", *names.split()).out)) == found


def test_two_names_for_one_slot_are_an_error_that_names_both(cli):
    assert "coral and erm are both a method" in cli("configs", "pacs/erm", "coral", "erm").err


def test_a_flag_cannot_leave_a_name_false():
    assert run_settings(["pacs/erm"], {"algorithm": "coral"}).method == "coral"
    with pytest.raises(UserError, match="these settings are sagnet"):
        run_settings(["pacs/sagnet"], {"method": "erm"})


def test_a_backbone_by_flag_gets_the_rates_of_its_kind():
    flagged = run_settings(["pacs/sagnet"], {"model.backbone": "vit_small_patch16_224"})
    assert flagged.optimizer == run_settings(["dinov2", "fine_tune"]).optimizer


def test_one_key_of_rp_changes_the_fast_preset():
    rp, fast = (run_settings(["sagnet"], {"model.sr.rp": given}).model.sr.rp for given in ({"rate": 0.5}, "fast"))
    assert rp == fast.model_copy(update={"rate": 0.5})


def test_every_name_is_listed(cli):
    assert cli("configs", "--json").json == {kind: [*names] for kind, names in NAMES.items()}
    assert {*EVERY} <= {*cli("configs").out.split()}
