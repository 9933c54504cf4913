import gzip
import io
import os
import tarfile
import zipfile

import pytest

from sagnet_rp.datasets import archives
from sagnet_rp.datasets.archives import unpack
from sagnet_rp.errors import UserError


def tar_of(members):
    """Bytes are a file, and (type, name) is a link."""
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, value in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(value, bytes):
                member.size = len(value)
            else:
                member.type, member.linkname = value
            tar.addfile(member, io.BytesIO(value) if isinstance(value, bytes) else None)
    return content.getvalue()


def zip_of(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in members.items():
            archive.writestr(name, value)
    return content.getvalue()


@pytest.fixture
def unpacked(tmp_path):
    def files(content):
        (tmp_path / "archive").write_bytes(content)
        unpack(tmp_path / "archive", out := tmp_path / "out")
        return {path.relative_to(out).as_posix(): path.read_bytes() for path in out.rglob("*") if path.is_file()}

    return files


TWO = tar_of({"a/0.png": b"first", "a/1.png": b"second"})


def test_a_tar_keeps_links_and_odd_names_and_needs_no_filter(unpacked, monkeypatch):
    for name in ("data_filter", "FilterError"):  # Python 3.11.2 has neither
        monkeypatch.delattr(tarfile, name, raising=False)
    files = {"a/0.png": b"x", os.fsdecode(b"a/caf\xe9\n.png"): b"y", "notes.zip": zip_of({"inner": b""})}
    links = {"b/soft.png": (tarfile.SYMTYPE, "../a/0.png"), "b/hard.png": (tarfile.LNKTYPE, "a/0.png")}
    assert unpacked(tar_of(files | links)) == files | dict.fromkeys(links, b"x")


@pytest.mark.parametrize(
    "content",
    [TWO[:1024], TWO[:1100], TWO[:1538], TWO[:1024] + b"?" + TWO[1025:], TWO + TWO, gzip.compress(TWO)[:-4]],
    ids=["between members", "in a header", "in a file", "garbled header", "joined", "in gzip's trailer"],
)
def test_a_tar_that_is_not_whole_is_refused(unpacked, content):
    with pytest.raises(UserError, match="archive is damaged"):
        unpacked(content)


def test_nothing_is_written_through_a_link_that_leads_out(unpacked, tmp_path):
    with pytest.raises(UserError, match="outside the folder"):
        unpacked(tar_of({"up": (tarfile.SYMTYPE, ".."), "up/escaped": b""}))
    assert not (tmp_path / "escaped").exists()


def test_a_zips_names_are_read_as_macos_and_windows_mean_them(unpacked):
    content = zip_of({"cafXX/0.png": b"mac", "a\\1.png": b"windows"}).replace(b"cafXX", "café".encode())
    assert unpacked(content) == {"café/0.png": b"mac", "a/1.png": b"windows"}


@pytest.mark.parametrize(("place", "value", "message"), [(8, 1, "is encrypted"), (10, 9, "Unpack it yourself")])
def test_a_zip_that_python_cannot_read_gets_advice(unpacked, place, value, message):
    content = bytearray(zip_of({"a": b"x"}))
    content[content.index(b"PK\1\2") + place] = value
    with pytest.raises(UserError, match=message):
        unpacked(content)


@pytest.mark.parametrize("pack", [zip_of, lambda members: gzip.compress(tar_of(members))])
def test_unpacked_bytes_are_counted_before_they_are_written(unpacked, monkeypatch, tmp_path, pack):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 10**5)
    with pytest.raises(UserError, match="unpacks to more than"):
        unpacked(pack({"zeros": bytes(10**6)}))
    assert not [*(tmp_path / "out").iterdir()]
