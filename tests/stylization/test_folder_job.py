"""Folders: the tree, the manifest, resuming and bad files."""

import errno
import json
import os
from pathlib import Path

import pytest
from PIL import Image

from sagnet_rp.stylization import folder_job
from sagnet_rp.stylization.method import Method

NAMES = ["cat/1.png", "cat/1.jpg", "dog/é =2.png"]


@pytest.fixture
def job(picture, tmp_path):
    for name in [*(f"photos/{name}" for name in NAMES), "styles/ink.png", "styles/oil.png"]:
        picture(name, (16, 16))
    return tmp_path / "photos", tmp_path / "styles", tmp_path / "out"


def outputs(folder):
    files = (path for path in folder.rglob("*.*") if path.suffix != ".jsonl")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def manifest(folder):
    return [json.loads(line) for line in (folder / "manifest.jsonl").read_text().splitlines()]


def test_every_pair_is_made_recorded_and_each_style_encoded_once(stylize, make, job, monkeypatch):
    calls, encode = [], Method.style
    monkeypatch.setattr(Method, "style", lambda *args: calls.append(1) or encode(*args))
    assert stylize(*job).json["written"] == 6
    assert len(calls) == 2
    assert set(outputs(job[2])) == {f"{style}/{name}" for style in ("ink", "oil") for name in NAMES}
    for entry in manifest(job[2]):
        assert (entry["format"], entry["rp"]) == (3, "fast")
        if entry["output"].endswith("png"):
            assert Image.open(job[2] / entry["output"]).tobytes() == make()(entry["content"], entry["styles"]).tobytes()


def test_random_styles_copy_the_tree_and_follow_the_seed(make, job, picture, tmp_path):
    def choices(out, seed):
        make(rp=None, seed=seed).run(job[0], job[1], tmp_path / out, random_style=True)
        return {entry["output"]: Path(entry["styles"][0]).stem for entry in manifest(tmp_path / out)}

    first = choices("a", 0)
    assert set(first) == set(outputs(tmp_path / "a")) == set(NAMES)
    more = [picture(f"photos/ant/{number}.png", (16, 16)) for number in range(6)]
    larger = choices("b", 0)
    assert len(larger) == len(first) + len(more)
    assert first.items() <= larger.items()
    assert set(larger.values()) == {"ink", "oil"}
    assert choices("c", 1) != larger


def test_an_interrupted_job_resumes_to_the_same_files(stylize, job, tmp_path, monkeypatch):
    stylize(job[0], job[1], tmp_path / "whole")
    encode = folder_job.file_bytes

    def interrupted(image, path):
        if len(outputs(job[2])) == 4:
            raise KeyboardInterrupt
        return encode(image, path)

    with monkeypatch.context() as patch:
        patch.setattr(folder_job, "file_bytes", interrupted)
        assert stylize(*job).status == 130
    with (job[2] / "manifest.jsonl").open("a") as file:
        file.write('{"format": 1, "outp')
    report = stylize(*job).json
    assert (report["skipped"], report["written"]) == (4, 2)
    assert outputs(job[2]) == outputs(tmp_path / "whole")
    assert stylize(*job).json["skipped"] == 6


def test_an_edited_input_is_made_again(stylize, job, picture):
    stylize(*job)
    picture("photos/cat/1.png", (24, 16))
    assert stylize(*job).json["written"] == 2
    assert Image.open(job[2] / "ink/cat/1.png").size == (24, 16)


def test_other_settings_and_foreign_files_need_overwrite(stylize, job, picture):
    foreign = picture("out/ink/cat/1.png").read_bytes()
    assert "not in the manifest" in stylize(*job).err
    assert outputs(job[2]) == {"ink/cat/1.png": foreign}
    assert stylize(*job, "--overwrite").json["written"] == 6
    changed = stylize(*job, "--strength", 0.5)
    assert changed.status == 2
    assert "strength" in changed.err


@pytest.mark.parametrize(("flags", "written"), [([], 6), (["--random_style"], 3)])
def test_bad_files_are_reported_and_the_rest_is_made(stylize, job, flags, written):
    photos, styles, _ = job
    (photos / "cut.png").write_bytes((photos / "cat/1.png").read_bytes()[:200])
    (photos / "dangling.png").symlink_to(photos / "gone.png")
    (photos / "notes.txt").write_text("not an image, and not named like one")
    (styles / "empty.jpg").touch()
    for expected in (written, 0):
        outcome = stylize(*job, *flags)
        report = json.loads(outcome.out)
        assert (outcome.status, report["written"]) == (1, expected)
        assert {Path(path).name for path in report["failed"]} - {"empty.jpg"} == {"cut.png", "dangling.png"}
        assert flags or "empty.jpg" in outcome.err


def test_files_of_other_formats_are_not_passed_over_in_silence(stylize, job):
    (job[0] / "cat/IMG_1.DNG").write_bytes(b"\0\0\0\x18ftypheic")
    outcome = stylize(*job)
    assert "IMG_1.DNG" in outcome.err
    assert outcome.json["written"] == 6


def test_outputs_inside_the_content_folder_are_not_taken_for_inputs(stylize, job):
    inside = (job[0], job[1] / "ink.png", job[0] / "stylized")
    assert stylize(*inside).json["written"] == 3
    report = stylize(*inside).json
    assert (report["written"], report["skipped"]) == (0, 3)


def test_progress_goes_to_standard_error(stylize, job, monkeypatch):
    monkeypatch.setattr("sagnet_rp.files.progress.LOG_SECONDS", -1)
    outcome = stylize(*job)
    assert "Stylizing: 6/6" in outcome.err
    assert outcome.json["written"] == 6


def test_one_file_cannot_hold_many_images(stylize, job, tmp_path):
    assert "for 6 images" in stylize(job[0], job[1], tmp_path / "o.png").err


def test_a_manifest_from_before_a_setting_existed_resumes(stylize, job):
    stylize(*job)
    entries = manifest(job[2])
    for entry in entries:
        del entry["settings"]["steps"], entry["settings"]["rp"]["bank"]
    (job[2] / "manifest.jsonl").write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    assert stylize(*job).json["skipped"] == 6
    assert "other 'steps'" in stylize(*job, "--steps", 1).err


@pytest.mark.parametrize(
    ("change", "words"), [({"format": 99}, "has format 99"), ({"settings": 3}, "line 1"), ({"output": []}, "line 1")]
)
def test_a_foreign_manifest_is_named(stylize, job, change, words):
    entry = {"format": 1, "output": "a.png", "content": "a", "styles": [], "settings": {}, "weights": {}, "stamps": []}
    job[2].mkdir()
    (job[2] / "manifest.jsonl").write_text(json.dumps(entry | change))
    outcome = stylize(*job)
    assert outcome.status == 2 and "manifest.jsonl" in outcome.err and words in outcome.err


def test_a_mistake_in_the_settings_is_not_blamed_on_the_style(stylize, job):
    outcome = stylize(job[0], job[1] / "ink.png", job[2], "--style_weights", 1, 2)
    assert outcome.status == 2 and "1 styles and 2 style_weights" in outcome.err and "skipped" not in outcome.err


def test_odd_file_names_are_kept_and_resumed(stylize, job):
    names = [os.fsdecode(b"caf\xe9.png"), "cafe\u0301.png", "line\nbreak\x1b[31m.png"]
    for name in names:
        (job[0] / name).write_bytes((job[0] / "cat/1.png").read_bytes())
    single = (job[0], job[1] / "ink.png", job[2])
    assert stylize(*single).json["written"] == 6
    assert set(outputs(job[2])) == {*NAMES, *names}
    assert stylize(*single).json["skipped"] == 6


def test_a_file_that_vanishes_meanwhile_is_reported(stylize, job, monkeypatch):
    encode, late = folder_job.file_bytes, job[0] / NAMES[-1]
    monkeypatch.setattr(folder_job, "file_bytes", lambda *args: late.unlink(missing_ok=True) or encode(*args))
    outcome = stylize(*job)
    report = json.loads(outcome.out)
    assert (outcome.status, report["written"], list(report["failed"])) == (1, 4, [str(late)])


def test_a_full_disk_ends_the_job_and_costs_no_earlier_image(stylize, job, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    stylize(*job)
    before = outputs(job[2])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        outcome = stylize(*job, "--overwrite", "--strength", 0.5)
    assert outcome.status == 2 and "1.jpg: No space left" in outcome.err
    assert outputs(job[2]) == before
    assert stylize(*job).json["skipped"] == 6
