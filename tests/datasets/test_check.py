import json
import shutil

import numpy as np
from PIL import Image


def test_a_clean_set_is_counted_and_drawn(cli, pictures, tmp_path):
    report = cli("data", "check", pictures, "--data.target=sketch", "--sheet", tmp_path / "s.png", "--json").json
    assert report["counts"]["art"] == {"cat": 7, "dog": 7, "owl": 7} and not report["errors"] + report["duplicates"]
    assert report["roles"]["art"] == {"train": 18, "val": 3, "target": 0}
    assert Image.open(tmp_path / "s.png").width > 300


def test_unreadable_files_and_leaks_are_named(cli, pictures, tmp_path):
    root = shutil.copytree(pictures, tmp_path / "data")
    (root / "photo/owl/1.png").write_text("not an image")
    Image.open(root / "art/cat/0.png").save(root / "sketch/dog/copy.bmp")
    shutil.copy(root / "sketch/owl/0.png", root / "sketch/owl/harmless.png")
    outcome = cli("data", "check", root, "--data.target=sketch", "--sheet", tmp_path / "s.png")
    assert outcome.status == 1
    for expected in ("photo/owl/1.png: not an image", "that leak: 1", "sketch/dog/copy.bmp (target)", "in all: 2"):
        assert expected in outcome.out
    assert "different labels: 1" in outcome.out and "harmless" not in outcome.out


def test_gaps_and_a_thin_validation_set_are_warned_of(cli, pictures, tmp_path):
    root = shutil.copytree(pictures, tmp_path / "data")
    for folder in ("art/owl", "photo/owl"):
        shutil.rmtree(root / folder)
    Image.fromarray(np.full((32, 32), 4095, np.uint16)).save(root / "photo/cat/deep.tif")
    report = cli("data", "check", root, "--data.target=sketch", "--sheet", tmp_path / "s.png", "--json").json
    expected = [
        "read with 4095 as white",
        "art lacks the class owl",
        "photo lacks",
        "No source trains",
        "with 4 images",
    ]
    assert all(part in warning for part, warning in zip(expected, report["warnings"], strict=True))


def test_resized_and_recompressed_copies_are_found_and_other_images_are_not(cli, pictures, tmp_path):
    root = shutil.copytree(pictures, tmp_path / "data")
    scene = Image.open(root / "art/cat/0.png").crop((0, 0, 8, 6)).resize((200, 150), Image.Resampling.BICUBIC)
    scene.save(root / "art/cat/scene.png")
    scene.resize((90, 68)).save(root / "sketch/cat/small.jpg")
    scene.save(root / "sketch/cat/rough.jpg", quality=25)
    scene.paste("white", (20, 20, 40, 40))
    scene.save(root / "sketch/dog/same scene with a spot.png")
    outcome = cli("data", "check", root, "--data.target=sketch", "--sheet", tmp_path / "s.png", "--json")
    (found,) = json.loads(outcome.out)["duplicates"]
    assert found["files"] == ["art/cat/scene.png", "sketch/cat/rough.jpg", "sketch/cat/small.jpg"]
    assert found["leaks"] and not found["exact"] and outcome.status == 1

    (root / "index.csv").write_text(
        "path,label,domain,split\nart/cat/scene.png,cat,a,\nsketch/cat/small.jpg,cat,a,val\nart/dog/0.png,dog,a,"
    )
    (found,) = cli("data", "check", root / "index.csv", "--sheet", tmp_path / "s.png", "--json").json["duplicates"]
    assert found["leaks"] and not found["fails"]
