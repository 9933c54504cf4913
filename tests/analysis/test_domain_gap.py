import csv
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image
from torch import nn

from sagnet_rp import domain_gap
from sagnet_rp.analysis.domain_gap import sample_domains
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.settings.analysis import GapSettings

COLOUR = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def domains(**counts):
    return {
        name: [Sample(f"{label}/{name}{n}", name, label, "") for label, count in sizes.items() for n in range(count)]
        for name, sizes in counts.items()
    }


def test_every_domain_gives_the_same_number_of_each_class():
    given = domains(a={"x": 50, "y": 3, "z": 9}, b={"x": 20, "y": 40})
    sample = sample_domains(given, GapSettings(images=12))
    assert sample.classes == ["x", "y"]
    for paths in sample.paths.values():
        assert Counter(path[0] for path in set(paths)) == {"x": 9, "y": 3}
    assert sample == sample_domains(given, GapSettings(images=12))
    assert sample != sample_domains(given, GapSettings(images=12, seed=1))


def test_domains_without_common_classes_are_balanced_by_number():
    sample = sample_domains(domains(a={"x": 50}, b={"y": 7}), GapSettings())
    assert ([len(paths) for paths in sample.paths.values()], sample.classes) == ([7, 7], [])


def test_a_style_is_a_gap_and_a_different_mix_of_classes_is_none(tmp_path, picture):
    for folder, shade, reds in (("a", 0, 240), ("b", 0, 60), ("c", 90, 160)):
        for number in range(300):
            label, colour = ("red", (150, 40, 40 + shade)) if number < reds else ("green", (40, 150, 40 + shade))
            picture(tmp_path / folder / label / f"{number}.png", colour, side=16)
    ab, ac, bc = domain_gap(COLOUR, tmp_path, size=16)["pairs"]
    assert ab["error"] == pytest.approx(0.5, abs=0.15)
    assert ab["a_distance"] == pytest.approx(2 * (1 - 2 * ab["error"]))
    assert (ac["a_distance"], bc["a_distance"]) == (2, 2)


def test_a_run_is_measured_on_its_own_dataset_at_its_own_size(cli, run):
    (found,) = cli("domain-gap", run, "--json").json
    assert [(pair["first"], pair["second"]) for pair in found["pairs"]] == [
        ("dark", "grey"),
        ("dark", "light"),
        ("grey", "light"),
    ]
    assert (found["size"], found["images"], found["formula"], found["a_distance"]) == (32, 12, "2(1 - 2e)", 2)
    assert Image.open("runs/domain-gap/domain-gap.png").width > 500


def test_any_two_folders_are_compared(cli, run, checkpoint, picture):
    for number in range(11):
        picture(Path("one" if number < 5 else "two", "$x_$", f"{number}.png"), [30 if number < 5 else 220] * 3)
    flags = ["--folders", "one/$x_$", "two/$x_$", "--size", 32, "--projection", "tsne"]
    outcome = cli("domain-gap", run, f"timm:test_resnet={checkpoint}", *flags)
    assert "5 images a domain" in outcome.out
    assert outcome.out.count("one/$x_$ / two/$x_$") == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give --data.root"),
        ("--folders a", "at least two"),
        ("--folders a ./a", "given twice"),
        ("--folders a c", "c: no such folder"),
        ("--folders a b", "a has 1 images, too few for 5 folds"),
        ("--folders a b --data.root a", "not both"),
    ],
)
def test_bad_input_is_named(flags, message, cli, picture):
    for folder in "ab":
        picture(Path(folder, "only.png"))
    outcome = cli("domain-gap", "timm:test_resnet", *flags.split())
    assert outcome.status == 2
    assert message in outcome.err


def test_the_embedding_is_a_figure_of_its_own_with_its_coordinates(cli, run, tmp_path):
    flags = ["--projection=tsne", "--figure=svg", "--out", tmp_path / "gap"]
    assert cli("domain-gap", run, *flags).status == 0
    rows = [*csv.DictReader((tmp_path / "gap/tsne.csv").read_text().splitlines())]
    assert len(rows) == len({(row["x"], row["y"]) for row in rows}) == 36
    assert all(Path(row["path"]).parts[-3:-1] == (row["domain"], row["label"]) for row in rows)
    assert all(word in (tmp_path / "gap/tsne.svg").read_text() for word in ("By class", "By domain", "horse", "grey"))
