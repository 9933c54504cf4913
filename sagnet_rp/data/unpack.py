"""Zip, tar and Parquet files to a folder. Nothing is written outside that folder."""

import hashlib
import io
import json
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow
import pyarrow.parquet
from PIL import Image

from sagnet_rp.data.archives import unpack_tar, unpack_zip
from sagnet_rp.data.destination import Destination
from sagnet_rp.data.walk import SUFFIXES
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import progress

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, pyarrow.ArrowException)
ROWS_AT_ONCE = 32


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
    """Rows of `image` (bytes and path), `domain` and `label` become `<domain>/<label>/<path>`."""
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
    """The names that Hugging Face stores for integer columns."""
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
        raise UserError(f"{file}: the image {name} is not a picture in a known format") from None


def _write_new(path: Path, content: bytes) -> None:
    """Two different images of one name are both kept."""
    if path.exists():
        path = path.with_stem(f"{path.stem}-{hashlib.sha256(content).hexdigest()[:12]}")
    path.write_bytes(content)
