"""A dataset is taken as its maker meant it."""

import shutil
from pathlib import Path

import pytest

from sagnet_rp import train
from sagnet_rp.datasets.folders import find_dataset
from sagnet_rp.errors import UserError
from sagnet_rp.runs.config import run_settings


@pytest.mark.parametrize(
    "names", [("train", "val", "test"), ("Training", "Validation", "Testing"), ("train_set", "valid", "seg_test")]
)
def test_split_folders_are_no_domains(tiny, make_pictures, tmp_path, names):
    data = {"root": make_pictures(tmp_path / "data", names), "target": []}
    run = train("probe", tiny, data=data, out=tmp_path / "run")
    assert (run.sources, run.split, run.target_images) == (["all"], "official", {"all (test)": 21})
    assert run.target_roles == {"all (test)": "known site"}


def test_split_folders_may_hold_domains_and_are_refused_beside_others(make_pictures, tmp_path):
    for name in ("train", "val"):
        make_pictures(tmp_path / name, ["a", "b"], count=2)
    dataset = find_dataset(tmp_path)
    assert dataset.domains == ["a", "b"] and [*map(len, dataset.official["b"].values())] == [6, 6]
    make_pictures(tmp_path, ["clinic"])
    with pytest.raises(UserError, match=r"folders of a split .* \(clinic\)"):
        find_dataset(tmp_path)


def test_a_space_makes_no_class(make_pictures, tmp_path):
    assert find_dataset(make_pictures(tmp_path, classes=["cat", "cat ", "\xa0cat", "dog"])).classes == ["cat", "dog"]


def test_spellings_in_a_csv(pictures, tmp_path):
    cells = [("1", "17"), ("1.0", "17.0"), ("2", "p17"), ("2", "P17"), ("NA", "x"), ("#N/A", "x"), ("2", "NaN")]
    rows = [f"{pictures}/art/cat/{n}.png,{label},art,{group}" for n, (label, group) in enumerate(cells)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,domain,group", *rows]))
    dataset = find_dataset(tmp_path / "list.csv")
    assert dataset.classes == ["1", "2"] and len(dataset.unlabelled["art"]) == 2
    assert [sample.group for sample in dataset.samples] == ["17", "17", "p17", "p17", ""]


def test_no_run_lands_in_its_dataset_or_is_read_as_data(cli, tiny, tiny_run, make_pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(make_pictures(tmp_path))
    for command in (["train"], ["sweep", "--out=runs"]):
        assert "would be read as data" in cli(*command, "-c", tiny, "--data.root=.").err
    assert not Path("runs").exists()
    shutil.copy("art/cat/0.png", shutil.copytree(tiny_run, "runs/sagnet/all/seed0") + "/confusion.png")
    assert find_dataset(Path()).domains == ["art", "photo", "sketch"]


def test_only_benchmarks_are_flipped_unasked():
    assert [run_settings(names).data.augment.flip for names in ([], ["custom"], ["custom_lora"], ["pacs"])] == [
        0,
        0,
        0,
        0.5,
    ]
