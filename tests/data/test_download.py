import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pyarrow
import pytest
from pyarrow.parquet import write_table

from sagnet_rp.data import sources
from sagnet_rp.data.download import file_sha256
from sagnet_rp.data.layouts import find_dataset


def contents(root):
    return {sample.key: Path(sample.path).read_bytes() for sample in find_dataset(root).samples}


def write_parquet(path, root, classes, named=True):
    """As Hugging Face stores an image folder."""
    rows = [
        {"image": {"bytes": content, "path": name}, "domain": domain, "label": classes.index(label)}
        for key, content in contents(root).items()
        for domain, label, name in [key.split("/")]
    ]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": classes}}}})} if named else None
    path.parent.mkdir(parents=True, exist_ok=True)
    write_table(pyarrow.Table.from_pylist(rows, metadata=metadata), path)
    return path


@pytest.fixture(autouse=True)
def mirror(server, monkeypatch, tmp_path):
    """Both hosts are the loopback server, and the cache is empty."""
    monkeypatch.setattr(sources, "HUB", server.url)
    monkeypatch.setattr(sources, "GITHUB", server.url)
    monkeypatch.setenv("SAGNET_RP_HOME", str(tmp_path / "home"))


@pytest.fixture
def pacs(server, make_pictures, tmp_path, monkeypatch):
    """A small PACS, served in the real one's formats. Gives its pictures."""
    root = make_pictures(tmp_path / "original", ["photo", "sketch"], ["dog", "house"], count=3)
    file = write_parquet(server.folder / sources.PACS_FILE, root, sources.PACS_CLASSES, named=False)
    monkeypatch.setattr(sources, "PACS_SHA256", file_sha256(file))
    (lists := server.folder / sources.PACS_LISTS).mkdir(parents=True)
    for role, numbers in {"train": "01", "crossval": "2"}.items():
        text = "".join(f"photo/dog/{n}.png 1\nphoto/house/{n}.png 6\n" for n in numbers)
        (lists / f"photo_{role}_kfold.txt").write_text(text)
    monkeypatch.setattr(sources, "PACS_LIST_SHA256", {file.name: file_sha256(file) for file in lists.iterdir()})
    return root


def test_a_pacs_config_downloads_its_data_once(cli, pacs, server, tiny, tmp_path):
    run = cli("train", "-c", "pacs/erm", tiny, "--data.root=none", "--out", tmp_path / "run", "--json").json
    assert run["split"] == "official" and run["classes"] == ["dog", "house"]
    assert contents(Path(cli("data", "download", "pacs").out.strip())) == contents(pacs)
    assert len(server.requests) == 3


@pytest.mark.parametrize("fault", ["cut off", "SHA-256", "404"])
def test_a_bad_reply_says_what_to_fetch_and_where_to_put_it(cli, pacs, server, tmp_path, fault):
    file = server.folder / sources.PACS_FILE
    good = file.read_bytes()
    if fault == "cut off":
        server.cut_off = True
    elif fault == "404":
        file.unlink()
    else:
        file.write_bytes(good[::-1])
    failed = cli("data", "download", "pacs")
    assert failed.status == 2 and fault in failed.err and f"{server.url}/{sources.PACS_FILE}" in failed.err
    assert not [*(tmp_path / "home/datasets").iterdir()]

    Path(failed.err.strip().rpartition("save it as ")[2]).write_bytes(good)
    server.cut_off = False
    assert contents(Path(cli("data", "download", "pacs", "--json").json["folder"])) == contents(pacs)


def test_the_pinned_checksums_are_those_of_the_official_lists(shared):
    assert {file.name: file_sha256(file) for file in (shared / "data/pacs/splits").glob("*_kfold.txt")} == (
        sources.PACS_LIST_SHA256
    )


def test_office_home_comes_in_shards(cli, server, make_pictures, tmp_path):
    listing = []
    for n, domain in enumerate(["Art", "Real World"]):
        root = make_pictures(tmp_path / str(n), [domain], ["Alarm_Clock", "Bed"], count=2)
        path = f"data/train-0000{n}-of-00002.parquet"
        served = server.folder / f"datasets/{sources.OFFICE_HOME}/resolve/main/{path}"
        listing.append({"path": path, "lfs": {"oid": file_sha256(write_parquet(served, root, ["Bed", "Alarm_Clock"]))}})
    (api := server.folder / f"api/datasets/{sources.OFFICE_HOME}/tree/main").mkdir(parents=True)
    (api / "data").write_text(json.dumps(listing))
    folder = Path(cli("data", "download", "office-home", "--json").json["folder"])
    assert contents(folder) == contents(tmp_path / "0") | contents(tmp_path / "1")


def test_only_the_stimuli_are_kept_and_a_corrupt_archive_is_fetched_again(cli, server):
    (file := server.folder / sources.STIMULI_ARCHIVE).parent.mkdir(parents=True)
    file.write_text("<html>rate limit</html>")
    failed = cli("data", "download", "cue_conflict")
    assert failed.status == 2 and "by hand" in failed.err
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(f"repo/stimuli/{sources.STIMULI_FOLDER}/cat/cat1-dog2.png", "picture")
        archive.writestr("repo/stimuli/edges/cat/cat1.png", "other")
    folder = Path(cli("data", "download", "cue_conflict", "--json").json["folder"])
    assert [*folder.rglob("*.png")] == [folder / "cat/cat1-dog2.png"]


@pytest.mark.parametrize("kind", ["zip", "gztar", "parquet"])
def test_a_local_file_imports_and_overwrites_nothing(cli, pictures, tmp_path, kind):
    if kind == "parquet":
        file = write_parquet(tmp_path / "mine.parquet", pictures, ["owl", "cat", "dog"])
    else:
        file = Path(shutil.make_archive(tmp_path / "mine", kind, pictures.parent, pictures.name))
    command = ["data", "download", "--from", file, "--out", tmp_path / "out"]
    assert cli(*command).status == 0 and contents(tmp_path / "out") == contents(pictures)
    assert "is not empty" in cli(*command).err

    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    failed = cli(*command[:-1], tmp_path / "second")
    assert failed.status == 2 and f"{file.name} is damaged" in failed.err and not (tmp_path / "second").exists()


@pytest.mark.parametrize("kind", ["zip", "tar", "link"])
def test_unpacking_stays_inside_its_folder(cli, tmp_path, kind):
    file = tmp_path / f"bad.{kind}"
    if kind == "zip":
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("../escaped", "")
    else:
        member = tarfile.TarInfo("../escaped" if kind == "tar" else "link")
        if kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, "../escaped"
        with tarfile.open(file, "w") as tar:
            tar.addfile(member, io.BytesIO())
    failed = cli("data", "download", "--from", file, "--out", tmp_path / "parent/out")
    assert failed.status == 2 and "refused" in failed.err and not [*(tmp_path / "parent").iterdir()]
