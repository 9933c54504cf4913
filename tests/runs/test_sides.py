"""A dataset grows, and a run continues from an earlier one."""

import csv
import shutil

import pytest

from sagnet_rp.datasets.benchmarks import read_dataset
from sagnet_rp.datasets.splits import members_of
from sagnet_rp.runs.held_out import ScoredSplit, honest_split
from sagnet_rp.runs.provenance import Provenance, images_of
from sagnet_rp.settings.data import DataSettings


@pytest.fixture
def root(pictures, tmp_path):
    return shutil.copytree(pictures, tmp_path / "data")


def listed(root, *batches, **changes):
    """Settings for a CSV of the images with these numbers, one batch after another, each sorted."""
    paths = [path for numbers in batches for path in sorted(root.glob(f"*/*/[{numbers}].png"))]
    rows = [f"{path.relative_to(root)},{path.parent.name},{path.parts[-3]}" for path in paths]
    (root / "index.csv").write_text("\n".join(["path,label,domain", *rows]))
    return DataSettings(**{"root": root / "index.csv", "target": "sketch", "val_fraction": 0.3} | changes)


def keys(split):
    return [{sample.key for sample in members_of(part)} for part in (split.train, split.val)]


def run(settings, earlier=None):
    """What a run may score, and the provenance that it ends with."""
    split = honest_split(read_dataset(settings), settings, earlier)
    images = images_of(split, settings)
    provenance = Provenance.from_json(((earlier or Provenance()) | Provenance.of(split, images)).to_json())
    return ScoredSplit.of(split, provenance, images).split, provenance


def keeps_sides(old, new):
    return all(before <= after for before, after in zip(keys(old), keys(new), strict=True))


def test_the_stable_split_moves_no_image_where_the_random_one_does(root):
    for kind in ("stable", "random"):
        splits = [run(listed(root, rows, split=kind))[0] for rows in ("0-3", "0-6")]
        assert keeps_sides(*splits) == (kind == "stable")
        assert 0.15 < len(keys(splits[1])[1]) / 42 < 0.45


@pytest.mark.parametrize("kind", ["auto", "stable", "domainbed"])
def test_every_image_keeps_its_side_down_a_chain_of_runs(root, kind):
    first, provenance = run(listed(root, "0-3"))
    _, provenance = run(listed(root, "4-5", split_seed=1), provenance)
    third, provenance = run(settings := listed(root, "0-6", split=kind, split_seed=2), provenance)
    assert keeps_sides(first, third) and sum(map(len, keys(third))) == 42
    assert keys(run(settings, provenance)[0]) == keys(third)


def test_an_image_is_known_under_another_name_and_label(root):
    first, provenance = run(settings := DataSettings(root=root, target="sketch", val_fraction=0.3))
    for key in (trained := keys(first)[0]):
        (root / key).rename(root / key.split("/")[0] / "owl" / key.replace("/", "-"))
    assert {key.split("/")[2].replace("-", "/") for key in keys(run(settings, provenance)[0])[0]} == trained


def test_new_images_of_a_group_take_its_side_though_the_old_ones_are_gone(root):
    def sides(label, seed, earlier=None):
        rows = [f"art/{label}/{n}.png,{n % 2},art,patient {n}" for n in range(7)]
        (root / "groups.csv").write_text("\n".join(["path,label,domain,group", *rows]))
        split, provenance = run(DataSettings(root=root / "groups.csv", split_seed=seed), earlier)
        return {sample.group for sample in split.val["art"]}, provenance

    validating, provenance = sides("cat", 0)
    assert validating == sides("dog", 3, provenance)[0] != sides("dog", 3)[0]


def test_neither_a_list_nor_a_target_scores_what_was_learnt_from(root):
    first, provenance = run(DataSettings(root=root, target="sketch"))
    (root / "splits").mkdir()
    (root / "splits/art_val.txt").write_text("\n".join(f"art/cat/{n}.png" for n in range(7)))
    split, _ = run(DataSettings(root=root, target="photo"), provenance)
    assert len(split.val["art"]) == 1 and split.val["art"][0].key in keys(first)[1] and split.target == {"photo": []}


def test_a_continued_run_is_evaluated_on_no_image_that_was_trained_on(cli, tiny, root, tmp_path):
    def validated(name, settings, *flags):
        command = ["train", "-c", "pacs/erm", tiny, "--data.root", settings.root, "--trainer.max_steps=1", *flags]
        assert cli(*command, "--out", tmp_path / name).status == cli("evaluate", tmp_path / name).status == 0
        with (tmp_path / name / "predictions.csv").open() as file:
            return {row["path"] for row in csv.DictReader(file) if row["domain"] != "sketch"}

    before = validated("old", listed(root, "0-3"))
    after = validated("new", listed(root, "0-3", "4-6"), "--model.weights", tmp_path / "old")
    assert before < after and {path[-5] for path in after - before} <= {*"456"}
