import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from sagnet_rp import adapt, evaluate, load_model, predict
from sagnet_rp.errors import UserError
from sagnet_rp.runs.result import read_further_scores


def accuracy(run, folder):
    return np.mean([Path(one.path).parent.name == one.label for one in predict(run, folder).predictions])


@pytest.fixture
def odd(site, photograph):
    """A site that calls blue what the sources call green, which only labels can teach."""
    photograph("odd", "rg" * 40, 60)
    return Path("odd/g").rename("odd/b").parent


def test_labels_accumulate_even_once_their_files_are_gone(odd, write_labels):
    first, second = sorted(odd.glob("*/[12]?.png")), sorted(odd.glob("r/[0-4].png"))
    assert adapt("run", odd, labels=write_labels("first.csv", first), out="once").labelled == 20
    assert accuracy("run", odd) <= 0.5 and accuracy("once", odd) > 0.9

    again = adapt("once", odd, labels=write_labels("second.csv", second), out="twice")
    together = adapt("run", odd, labels=["first.csv", "second.csv"], out="together")
    assert again.labelled == together.labelled == 23
    torch.testing.assert_close(load_model("twice").state_dict(), load_model("together").state_dict())

    for path in first:
        path.unlink()
    assert adapt("twice", odd, out="thrice").labelled == 23 and accuracy("thrice", odd) > 0.9


def test_a_later_label_corrects_an_earlier_one_and_labels_survive_a_move(odd, write_labels):
    paths = sorted(odd.glob("*/[12]?.png"))
    adapt("run", odd, labels=write_labels("wrong.csv", paths, ["g"] * 20), out="misled")
    write_labels("right.csv", paths)
    moved = odd.rename("elsewhere")
    assert adapt("misled", moved, labels="right.csv", out="mended").labelled == 20
    assert accuracy("misled", moved) < 0.5 and accuracy("mended", moved) > 0.9


def test_the_command_takes_shares_and_names_a_mistake_in_them(cli, site, photograph):
    photograph("red", "rgb" * 20, 100)
    assert cli("adapt", "run", "red", "--class-shares", "r=33%", "g=0.33", "--out", "known").status == 0
    assert accuracy("known", "red") > accuracy("run", "red") + 0.2
    assert "NAME=SHARE" in cli("adapt", "run", "red", "--class-shares", "r", "--out", "x").err


@pytest.mark.usefixtures("undrawn")
def test_the_new_run_is_an_ordinary_one_made_in_at_most_three_passes(cli, run, pictures, tmp_path, contents):
    stored, seen, out = contents(run), [], tmp_path / "adapted"

    def count(module, inputs):
        seen.append(len(inputs[0]) * (isinstance(module, nn.Conv2d) and module.in_channels == 3))

    before = predict(run, pictures / "sketch").predictions
    assert (run / "calibration.json").exists()
    with nn.modules.module.register_module_forward_pre_hook(count):
        done = cli("adapt", run, pictures / "sketch", "--out", out, "--json").json
    assert sum(seen) == 3 * 21 and stored.items() <= contents(run).items()
    after = predict(out, pictures / "sketch").predictions
    assert done["changed"] == sum(old.label != new.label for old, new in zip(before, after, strict=True))
    assert after[0].probability != before[0].probability and after[0].confidence

    result, found = json.loads((out / "result.json").read_text()), evaluate(out)
    assert result["adaptation"]["kind"] == "adapt" and found.roles["sketch"] == "after adapting"
    assert result["target_scores"] == found.target_scores and not found.unseen_images
    assert "no held-out scores" in found.report.read_text()
    assert cli("export", out, "--format=safetensors").status == 0
    assert "exists" in cli("adapt", run, pictures, "--out", out).err


def test_names_folders_and_copies_decide_nothing_and_no_source_is_needed(run, pictures, tmp_path):
    first = adapt(run, pictures / "sketch", out=tmp_path / "first")
    record = json.loads((run / "run.json").read_text())
    record["settings"]["data"]["root"] = str(tmp_path / "gone")
    (run / "run.json").write_text(json.dumps(record))
    (flat := tmp_path / "flat").mkdir()
    for number, path in enumerate(sorted(pictures.glob("sketch/*/*.png")) * 2):
        shutil.copy(path, flat / f"{99 - number}.png")
    (flat / "cut.png").write_text("text")
    (flat / "vanished.png").symlink_to("nowhere.png")
    Image.new("RGB", (32, 32)).save(flat / "black.png")

    second = adapt(run, flat, out=tmp_path / "second")
    assert (second.pictures, len(second.left_out), second.target_accuracy) == (21, 3, {})
    torch.testing.assert_close(*(load_model(done.out).state_dict() for done in (first, second)), atol=1e-4, rtol=0)
    with pytest.raises(UserError, match=r"no image to adapt to: .*cut\.png"):
        adapt(run, flat / "cut.png", flat / "black.png", out=tmp_path / "third")
    assert not (tmp_path / "third").exists()


@pytest.mark.usefixtures("undrawn")
def test_images_that_adapt_did_not_see_are_scored_apart(run, pictures, tmp_path):
    out = adapt(run, pictures.glob("sketch/*/[0-3].png"), out=tmp_path / "adapted").out
    assert json.loads((out / "result.json").read_text())["target_accuracy"] == {}
    found, rest = evaluate(out), predict(out, pictures.glob("sketch/*/[4-6].png")).predictions
    assert found.unseen_images == {"sketch": 9}
    assert found.unseen_accuracy["sketch"] == pytest.approx(np.mean([f"/{one.label}/" in one.path for one in rest]))
    assert [scores.target_scores for scores in read_further_scores(out)] == [found.target_scores]
