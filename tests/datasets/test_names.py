"""Files, classes and domains whose names are not UTF-8, have decomposed accents, or hold control characters."""

import os
import shutil
from pathlib import Path

ODD = [os.fsdecode(b"caf\xe9"), "e\u0301te\u0301", "a\x1b[31m\n$_"]
SHOWN = ["a\x1b[31m\n$_", "caf\\xe9", "été"]


def test_odd_names_go_through_every_step(cli, make_pictures, tiny, tmp_path):
    root, run = make_pictures(tmp_path / ODD[0], ODD, ODD, count=3), tmp_path / ODD[2]
    for path in [*root.glob("*/*/*.png")]:
        path.rename(path.with_stem(ODD[int(path.stem)]))
    archive = shutil.make_archive(tmp_path / "packed", "tar", root)
    outcomes = [
        cli("data", "download", "--from", archive, "--out", tmp_path / "unpacked"),
        cli("data", "check", tmp_path / "unpacked", "--data.target", ODD[0], "--sheet", tmp_path / "sheet.png"),
        cli("train", "-c", "pacs/erm", tiny, "--data.root", root, "--data.target", ODD[0], "--out", run),
        cli("domain-gap", run, "--out", tmp_path / "gap"),
    ]
    for outcome in outcomes:
        assert outcome.status == 0 and "\x1b" not in outcome.out + outcome.err, outcome.err
    scores = cli("evaluate", run, "--json").json
    assert scores["classes"] == SHOWN and scores["target_images"] == {"caf\\xe9": 9}
    predicted = cli("predict", run, root / ODD[0], "--json").json["predictions"]
    assert {Path(row["path"]) for row in predicted} == {*(root / ODD[0]).glob("*/*.png")}
