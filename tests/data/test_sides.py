"""A dataset grows, and a run continues from an earlier one."""

import csv
import json
import os
import shutil

import pytest

from sagnet_rp.data.sides import earlier_sides, read_sides, write_sides
from sagnet_rp.data.sources import read_dataset
from sagnet_rp.data.splits import make_split, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.settings.data import DataSettings


@pytest.fixture
def root(pictures, tmp_path):
    return shutil.copytree(pictures, tmp_path / "data")


def listed(root, *batches, name="index.csv", **changes):
    """Settings for a CSV of the pictures with these numbers, one batch after another, each sorted."""
    paths = [path for numbers in batches for path in sorted(root.glob(f"*/*/[{numbers}].png"))]
    rows = [f"{path.relative_to(root)},{path.parent.name},{path.parts[-3]}" for path in paths]
    (root / name).write_text("\n".join(["path,label,domain", *rows]))
    return DataSettings(**{"root": root / name, "target": "sketch", "val_fraction": 0.3} | changes)


def keys(split):
    return [{sample.key for sample in members_of(part)} for part in (split.train, split.val)]


def run(folder, settings, start=None, with_sides=True):
    """What a run stores of its data, and the split that it has."""
    dataset = read_dataset(settings)
    split = make_split(dataset, settings, start and earlier_sides(start, dataset, settings))
    folder.mkdir()
    record = {"settings": {"data": settings.model_dump(mode="json")}, "inputs": {"data": dataset.fingerprint}}
    (folder / "run.json").write_text(json.dumps({"format": 1} | record))
    if with_sides:
        write_sides(folder, dataset, split)
    return split


def keeps_sides(old, new):
    return all(before <= after for before, after in zip(keys(old), keys(new), strict=True))


def test_the_stable_split_moves_no_picture_where_the_random_one_does(root):
    for kind in ("stable", "random"):
        splits = [make_split(read_dataset(s := listed(root, rows, split=kind)), s) for rows in ("0-3", "0-6")]
        assert keeps_sides(*splits) == (kind == "stable")
        assert 0.15 < len(keys(splits[1])[1]) / 42 < 0.45


@pytest.mark.parametrize("kind", ["auto", "stable", "domainbed"])
def test_every_picture_keeps_its_side_down_a_chain_of_runs(root, tmp_path, kind):
    first = run(tmp_path / "1", listed(root, "0-3"))
    run(tmp_path / "2", listed(root, "4-5", split_seed=1), tmp_path / "1")
    settings = listed(root, "0-6", split=kind, split_seed=2)
    third = run(tmp_path / "3", settings, tmp_path / "2")
    assert keeps_sides(first, third) and sum(map(len, keys(third))) == 42
    again = make_split(read_dataset(settings), settings, read_sides(tmp_path / "3"))
    assert (again.train, again.val, again.target) == (third.train, third.val, third.target)


def test_a_picture_is_known_under_another_name_and_label(root, tmp_path):
    settings = DataSettings(root=root, target="sketch", val_fraction=0.3)
    trained = keys(run(tmp_path / "1", settings))[0]
    for key in trained:
        (root / key).rename(root / key.split("/")[0] / "owl" / key.replace("/", "-"))
    assert {
        key.split("/")[2].replace("-", "/") for key in keys(run(tmp_path / "2", settings, tmp_path / "1"))[0]
    } == trained


def test_new_pictures_of_a_group_take_its_side_though_the_old_ones_are_gone(root, tmp_path):
    def sides(folder, label, seed, start=None):
        rows = [f"art/{label}/{n}.png,{n % 2},art,patient {n}" for n in range(7)]
        (root / "groups.csv").write_text("\n".join(["path,label,domain,group", *rows]))
        split = run(tmp_path / folder, DataSettings(root=root / "groups.csv", split_seed=seed), start)
        return {sample.group for sample in split.val["art"]}

    assert sides("1", "cat", 0) == sides("2", "dog", 3, tmp_path / "1") != sides("3", "dog", 3)


def test_neither_a_list_nor_a_target_scores_what_was_trained_on(root, tmp_path, capsys):
    trained = keys(run(tmp_path / "1", DataSettings(root=root, target="sketch")))[0]
    (root / "splits").mkdir()
    (root / "splits/art_val.txt").write_text("\n".join(f"art/cat/{n}.png" for n in range(7)))
    split = run(tmp_path / "2", DataSettings(root=root, target="photo"), tmp_path / "1")
    assert [len({sample.key for sample in part} - trained) for part in (split.val["art"], split.target["photo"])] == [
        1,
        3,
    ]
    assert len(split.val["art"] + split.target["photo"]) == 4 and "photo is not new" in capsys.readouterr().err


@pytest.mark.parametrize("growth", ["rows appended", "another file", "files added"])
def test_a_run_without_its_sides_has_them_rebuilt(root, tmp_path, growth):
    first = run(tmp_path / "1", listed(root, "0-3"), with_sides=False)
    for path in root.glob("*/*/*.png"):
        os.utime(path, (0, 1e9 + (growth == "files added" and int(path.stem) > 3)))
    grown = {
        "rows appended": lambda: listed(root, "0-3", "4-6"),
        "another file": lambda: listed(root, "0-6", name="new.csv"),
        "files added": lambda: listed(root, "0-6"),
    }
    assert keeps_sides(first, run(tmp_path / "2", grown[growth](), tmp_path / "1"))


def test_sides_that_cannot_be_rebuilt_are_asked_for(root, tmp_path):
    first = run(tmp_path / "1", listed(root, "0246"), with_sides=False)
    shutil.copy(root / "index.csv", root / "old.csv")
    with pytest.raises(UserError, match=r"could hold pictures that it trained on.*--data\.earlier"):
        run(tmp_path / "2", listed(root, "0-6"), tmp_path / "1")
    assert keeps_sides(first, run(tmp_path / "2", listed(root, "0-6", earlier=root / "old.csv"), tmp_path / "1"))


def test_a_continued_run_is_evaluated_on_no_picture_that_was_trained_on(cli, tiny, root, tmp_path):
    def validated(name, settings, *flags):
        command = ["train", "-c", "pacs/erm", tiny, "--data.root", settings.root, "--trainer.max_steps=1", *flags]
        assert cli(*command, "--out", tmp_path / name).status == cli("evaluate", tmp_path / name).status == 0
        with (tmp_path / name / "predictions.csv").open() as file:
            return {row["path"] for row in csv.DictReader(file) if row["domain"] != "sketch"}

    before = validated("old", listed(root, "0-3"))
    (tmp_path / "old/split.json").unlink()  # as in a run of version 0.1.0
    after = validated("new", listed(root, "0-3", "4-6"), "--model.weights", tmp_path / "old")
    assert before < after and {path[-5] for path in after - before} <= {*"456"}
