"""Zip, tar and Parquet files to a folder. Nothing is written outside that folder, or beyond the limits."""

import hashlib
import io
import json
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow
import pyarrow.parquet
from PIL import Image

from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import progress, track
from sagnet_rp.files.walk import SUFFIXES, real_path

GROWTH, ALWAYS_ALLOWED, MOST_FILES = 100, 10**9, 5_000_000
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, pyarrow.ArrowException)
ROWS_AT_ONCE = 32
ENCRYPTED, UTF_8 = 0x1, 0x800  # a zip member's flags


class Destination:
    def __init__(self, file: Path, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.file = file
        self.folder = real_path(folder)
        self.allowed = max(ALWAYS_ALLOWED, GROWTH * file.stat().st_size)
        self.free = shutil.disk_usage(folder).free
        self.bytes = self.files = 0

    def expect(self, size: int, files: int) -> None:
        """Count what is about to be written."""
        self.bytes += size
        self.files += files
        if self.bytes > self.allowed or self.files > MOST_FILES:
            raise UserError(
                f"{self.file}: refused, since it unpacks to more than {self.allowed / 1e9:.3g} GB or {MOST_FILES:,} "
                "files. If that is right, unpack it yourself, and give the folder as data.root"
            )
        if self.bytes > self.free:
            raise UserError(f"{self.file} unpacks to more than the {self.free / 1e9:.1f} GB that the disk has free")

    def place(self, name: str) -> Path:
        """Return where a member goes, and make the folders above it."""
        written = PurePosixPath(name.replace("\\", "/"))
        path = self.folder / name
        if written.is_absolute() or ".." in written.parts or not real_path(path).is_relative_to(self.folder):
            raise UserError(f"{self.file}: refused, since {name!r} would land outside the folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def check_links(self) -> None:
        """Refuse links that lead outside. It runs at the end, since a later link can redirect an earlier one."""
        for link in filter(Path.is_symlink, self.folder.rglob("*")):
            if link.readlink().is_absolute() or not real_path(link).is_relative_to(self.folder):
                name = link.relative_to(self.folder)
                raise UserError(f"{self.file}: refused, since the link {str(name)!r} leads outside the folder")


def unpack(file: Path, folder: Path, classes: Sequence[str] = ()) -> None:
    """Add the contents of `file` to `folder`. `classes` names a Parquet file's labels, if it does not itself."""
    destination = Destination(file, folder)
    try:
        if file.suffix.lower() == ".parquet":
            _unpack_parquet(file, destination, classes)
        elif file.suffix.lower() == ".zip" or (zipfile.is_zipfile(file) and not tarfile.is_tarfile(file)):
            unpack_zip(file, destination)
        else:
            unpack_tar(file, destination)
    except NotImplementedError as error:  # such as Deflate64, with which Windows packs large folders
        raise UserError(f"{file}: {error}. Unpack it yourself, and give the folder as data.root") from None
    except (*DAMAGE, OSError, ValueError) as error:
        if isinstance(error, UserError) or getattr(error, "errno", None):  # gzip and bz2 raise OSErrors without one
            raise
        reason = str(error).partition("\n")[0].rstrip(":")
        raise UserError(f"{file} is damaged, or is no zip, tar or Parquet file: {reason}") from None


def _unpack_parquet(file: Path, destination: Destination, classes: Sequence[str]) -> None:
    """Write the rows of `image` (bytes and path), `domain` and `label` to `<domain>/<label>/<path>`."""
    table = pyarrow.parquet.ParquetFile(pyarrow.OSFile(os.fsencode(file)))  # by name, pyarrow takes only UTF-8
    columns = ["image", "domain", "label"]
    if missing := [name for name in columns if name not in table.schema_arrow.names]:
        raise UserError(f"{file} has no column {missing[0]!r}; it needs {', '.join(columns)}")
    names = {"label": dict(enumerate(classes)), "domain": {}} | _category_names(table)
    with progress(f"Unpacking {file.name}", table.metadata.num_rows) as advance:
        for row in (row for rows in table.iter_batches(ROWS_AT_ONCE, columns=columns) for row in rows.to_pylist()):
            image = row["image"] if isinstance(row["image"], dict) else {"bytes": row["image"]}
            if not isinstance(image.get("bytes"), bytes) or row["domain"] in (None, "") or row["label"] in (None, ""):
                raise UserError(f"{file}: a row lacks its image bytes, domain or label")
            place = [str(names[key].get(row[key], row[key])).replace("/", "_") for key in ("domain", "label")]
            destination.expect(len(image["bytes"]), 1)
            _write_new(destination.place("/".join([*place, str(_file_name(image, file))])), image["bytes"])
            advance()


def _category_names(table: pyarrow.parquet.ParquetFile) -> dict[str, dict[int, str]]:
    """Return the names that Hugging Face stores for integer columns."""
    stored = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = stored.get("info", {}).get("features", {})
    return {column: dict(enumerate(about["names"])) for column, about in features.items() if "names" in about}


def _file_name(image: dict[str, Any], file: Path) -> PurePosixPath:
    name = PurePosixPath(PurePosixPath((image.get("path") or "image").replace("\\", "/")).name)
    if name.suffix.lower() in SUFFIXES:
        return name
    try:
        return PurePosixPath(f"{name}.{Image.open(io.BytesIO(image['bytes'])).format}".lower())
    except (Image.UnidentifiedImageError, Image.DecompressionBombError):
        raise UserError(f"{file}: the image {name} is not an image in a known format") from None


def _write_new(path: Path, content: bytes) -> None:
    """Write an image, under another name if a different one has this name already."""
    if path.exists():
        path = path.with_stem(f"{path.stem}-{hashlib.sha256(content).hexdigest()[:12]}")
    path.write_bytes(content)


def unpack_zip(file: Path, destination: Destination) -> None:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if any(member.flag_bits & ENCRYPTED for member in members):
            raise UserError(f"{file} is encrypted: unpack it with its password, and give the folder as data.root")
        destination.expect(sum(member.file_size for member in members), len(members))
        for member in track(members, f"Unpacking {file.name}"):
            name = _zip_name(member).replace("\\", "/")  # as some Windows tools write it
            if name.endswith("/"):
                destination.place(name).mkdir(exist_ok=True)
            else:
                with archive.open(member) as source, destination.place(name).open("wb") as output:
                    shutil.copyfileobj(source, output)


def _zip_name(member: zipfile.ZipInfo) -> str:
    """Return a member's name. macOS and Linux write UTF-8 without saying so, which zipfile takes for DOS text."""
    try:
        return member.filename if member.flag_bits & UTF_8 else member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename


def unpack_tar(file: Path, destination: Destination) -> None:
    """Unpack through tarfile's `data` filter, which refuses paths and links that lead outside, and drops owners."""
    with tarfile.open(file) as tar:
        for member in track(iter(tar.next, None), f"Unpacking {file.name}"):
            destination.expect(member.size, 1)
            if member.isdev():
                continue
            if not member.isdir():
                destination.place(member.name).unlink(missing_ok=True)  # it may be a link, whose original must stay
            try:
                tar.extract(member, destination.folder, set_attrs=False, filter="data")
            except tarfile.FilterError:
                raise UserError(f"{file}: refused, since {member.name!r} leads outside the folder") from None
            except KeyError:
                raise tarfile.ReadError(f"{member.name} links to a file that it lacks") from None
        _require_end(tar, destination)
    destination.check_links()


def _require_end(tar: tarfile.TarFile, destination: Destination) -> None:
    """Refuse a tar that is not whole. tarfile takes a cut header for the end, and may never reach gzip's sum."""
    stream = tar.fileobj
    stream.seek(tar.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it breaks off before its end mark")
    while rest := stream.read(1 << 20):
        destination.expect(len(rest), 0)
        if b"ustar" in rest:
            raise tarfile.ReadError("more members follow its end mark, as when two archives are joined")
