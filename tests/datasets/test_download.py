import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pyarrow
import pytest
from huggingface_hub import constants
from pyarrow.parquet import write_table

from sagnet_rp.datasets import benchmarks
from sagnet_rp.datasets.folders import find_dataset
from sagnet_rp.files.cache import file_sha256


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


def publish(server, repository, revision, name, root, classes, named=True):
    """Put a Parquet file on the loopback hub, and into its listing."""
    path = f"data/{name}.parquet"
    file = write_parquet(server.folder / f"datasets/{repository}/resolve/{revision}/{path}", root, classes, named)
    (listing := server.folder / f"api/datasets/{repository}/tree/{revision}/data").parent.mkdir(
        parents=True, exist_ok=True
    )
    size, earlier = file.stat().st_size, json.loads(listing.read_text()) if listing.exists() else []
    lfs = {"oid": file_sha256(file), "size": size, "pointerSize": 1}
    listing.write_text(json.dumps([*earlier, {"type": "file", "path": path, "oid": "", "size": size, "lfs": lfs}]))
    return file


@pytest.fixture(autouse=True)
def mirror(server, monkeypatch, tmp_path):
    """Both hosts are the loopback server, and the cache is empty."""
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(benchmarks, "GITHUB", server.url)
    monkeypatch.setenv("SAGNET_RP_HOME", str(tmp_path / "home"))


@pytest.fixture
def pacs(server, make_pictures, tmp_path, monkeypatch):
    """A small PACS, served in the real one's formats. Gives its images."""
    root = make_pictures(tmp_path / "original", ["photo", "sketch"], ["dog", "house"], count=3)
    file = publish(
        server, benchmarks.PACS, benchmarks.PACS_REVISION, "train", root, benchmarks.PACS_CLASSES, named=False
    )
    monkeypatch.setattr(benchmarks, "PACS_SHA256", file_sha256(file))
    (lists := server.folder / benchmarks.PACS_LISTS).mkdir(parents=True)
    for role, numbers in {"train": "01", "crossval": "2"}.items():
        text = "".join(f"photo/dog/{n}.png 1\nphoto/house/{n}.png 6\n" for n in numbers)
        (lists / f"photo_{role}_kfold.txt").write_text(text)
    monkeypatch.setattr(benchmarks, "PACS_LIST_SHA256", {file.name: file_sha256(file) for file in lists.iterdir()})
    return root


def test_a_pacs_config_downloads_its_data_once(cli, pacs, server, tiny, tmp_path):
    run = cli("train", "-c", "pacs/erm", tiny, "--data.root=none", "--out", tmp_path / "run", "--json").json
    assert run["split"] == "official" and run["classes"] == ["dog", "house"]
    server.requests.clear()
    assert contents(Path(cli("data", "download", "pacs").out.strip())) == contents(pacs) and not server.requests


@pytest.mark.parametrize("fault", ["SHA-256", "404"])
@pytest.mark.parametrize(("pattern", "advice"), [("*.parquet", "--from"), ("photo_train*", "save it as")])
def test_a_bad_reply_says_what_to_fetch_and_leaves_no_dataset(cli, pacs, server, tmp_path, fault, pattern, advice):
    (file,) = server.folder.rglob(pattern)
    good = file.read_bytes()
    file.unlink() if fault == "404" else file.write_bytes(good[::-1])
    failed = cli("data", "download", "pacs")
    assert failed.status == 2 and all(text in failed.err for text in (server.url, advice))
    assert fault == "404" or fault in failed.err
    assert not [*(tmp_path / "home/datasets").iterdir()]
    file.write_bytes(good)
    assert contents(Path(cli("data", "download", "pacs", "--json").json["folder"])) == contents(pacs)


def test_a_reply_that_is_cut_off_can_be_fetched_by_hand(cli, pacs, server):
    server.cut_off = True
    failed = cli("data", "download", "pacs", "--from", next(server.folder.rglob("*.parquet")))
    assert failed.status == 2 and "cut off" in failed.err
    for file in server.folder.rglob("*.txt"):
        shutil.copy(file, Path(failed.err.strip().rpartition("save it as ")[2]).parent)
    assert cli("data", "download", "pacs", "--from", next(server.folder.rglob("*.parquet"))).status == 0


def test_the_pinned_checksums_are_those_of_the_official_lists(shared):
    assert {file.name: file_sha256(file) for file in (shared / "data/pacs/splits").glob("*_kfold.txt")} == (
        benchmarks.PACS_LIST_SHA256
    )


def test_office_home_comes_in_shards(cli, server, make_pictures, tmp_path):
    for n, domain in enumerate(["Art", "Real World"]):
        root = make_pictures(tmp_path / str(n), [domain], ["Alarm_Clock", "Bed"], count=2)
        publish(server, benchmarks.OFFICE_HOME, "main", f"train-0000{n}-of-00002", root, ["Bed", "Alarm_Clock"])
    folder = Path(cli("data", "download", "office-home", "--json").json["folder"])
    assert contents(folder) == contents(tmp_path / "0") | contents(tmp_path / "1")


def test_only_the_stimuli_are_kept_and_a_corrupt_archive_is_fetched_again(cli, server):
    (file := server.folder / benchmarks.STIMULI_ARCHIVE).parent.mkdir(parents=True)
    file.write_text("<html>rate limit</html>")
    failed = cli("data", "download", "cue_conflict")
    assert failed.status == 2 and "by hand" in failed.err
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(f"repo/stimuli/{benchmarks.STIMULI_FOLDER}/cat/cat1-dog2.png", "image")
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
