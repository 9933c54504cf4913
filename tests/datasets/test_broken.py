import os
import shutil

import pytest
from PIL import Image

from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.folders import find_dataset
from sagnet_rp.datasets.splits import make_split
from sagnet_rp.errors import UserError
from sagnet_rp.files import cache
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.settings.loading import validate


@pytest.fixture
def root(pictures, tmp_path):
    root = shutil.copytree(pictures, tmp_path / "data")
    for number, name in enumerate(("art/cat/cut.jpg", "sketch/dog/cut.jpg")):
        Image.open(root / f"art/cat/{number}.png").rotate(90).save(root / name)
        (root / name).write_bytes((root / name).read_bytes()[:-9])
    return root


@pytest.fixture
def train(cli, tiny, root, tmp_path):
    return lambda *flags: cli("train", "-c", "pacs/erm", tiny, f"--data.root={root}", "--out", tmp_path / "run", *flags)


def test_all_broken_files_are_named_at_once_or_skipped(train, root):
    (root / "photo/owl/empty.png").touch()
    (root / "art/owl/gone.png").symlink_to("nowhere")
    broken = ["art/cat/cut.jpg", "art/owl/gone.png", "photo/owl/empty.png", "sketch/dog/cut.jpg"]
    refused = train()
    assert refused.status == 2 and all(name in refused.err for name in [*broken, "--data.broken"])
    refused = train("--data.broken=tolerate")
    assert refused.status == 2 and "empty.png: the file is empty" in refused.err and "truncated" not in refused.err
    result = train("--data.broken=skip", "--json").json
    assert result["broken_files"] == broken and result["target_images"] == {"sketch": 21}


def test_cut_files_can_be_tolerated(train):
    result = train("--data.broken=tolerate", "--json").json
    assert result["broken_files"] == ["art/cat/cut.jpg", "sketch/dog/cut.jpg"]
    assert result["target_images"] == {"sketch": 22}


def test_a_mended_file_is_no_longer_skipped(root):
    settings = DataSettings(root=root, broken="skip")
    assert len(open_dataset(settings).broken) == 2
    shutil.copy(root / "art/cat/0.png", root / "art/cat/cut.jpg")
    assert open_dataset(settings).broken == ["sketch/dog/cut.jpg"]


@pytest.mark.parametrize("home", ["usable", "a file"])
def test_contents_follow_the_bytes_and_not_the_place_or_the_date(root, tmp_path, monkeypatch, home):
    if home == "a file":
        monkeypatch.setenv("SAGNET_RP_HOME", str(root / "art/cat/0.png"))
    Image.new("RGB", (32, 32), "red").save(path := root / "art/cat/flat.bmp")
    before, status = find_dataset(root), path.stat()
    assert before.contents == find_dataset(shutil.copytree(root, tmp_path / "copy")).contents
    Image.new("RGB", (32, 32), "blue").save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = find_dataset(root)
    assert after.fingerprint == before.fingerprint and after.contents != before.contents


def test_another_process_reads_no_file_again(root, monkeypatch):
    before = find_dataset(root).contents
    cache._surveyed.cache_clear()
    monkeypatch.delattr(cache, "file_sha256")
    assert find_dataset(root).contents == before


@pytest.mark.parametrize(
    "given",
    [{"size": 5000}, {"per_domain": 10**9}, {"per_domain": 4000}, {"eval_crop": 1e-3}, {"value_range": [9, 9]}],
    ids=str,
)
def test_settings_beyond_the_limits_are_refused(pictures, given):
    with pytest.raises(UserError, match=next(iter(given))):
        make_split(find_dataset(pictures), validate(DataSettings, given))
