"""Zip, tar and Parquet files to a folder. Nothing is written outside that folder."""

import hashlib
import io
import json
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow
import pyarrow.parquet
from PIL import Image

from sagnet_rp.data.images import SUFFIXES
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import progress, track

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, pyarrow.ArrowException)


def unpack(file: Path, folder: Path, classes: Sequence[str] = ()) -> None:
    """Add the contents of `file` to `folder`. `classes` names a Parquet file's labels, if it does not itself."""
    try:
        if file.suffix.lower() == ".parquet":
            _unpack_parquet(file, folder, classes)
        elif zipfile.is_zipfile(file) or file.suffix.lower() == ".zip":
            with zipfile.ZipFile(file) as archive:
                _require_inside(file, archive.namelist())
                archive.extractall(folder, track(archive.namelist(), f"Unpacking {file.name}"))
        else:
            with tarfile.open(file) as tar:
                _require_inside(file, tar.getnames())
                tar.extractall(folder, track(tar.getmembers(), f"Unpacking {file.name}"), filter="data")
    except tarfile.FilterError as error:
        raise UserError(f"{file}: refused, since {error}") from None
    except DAMAGE as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise UserError(f"{file} is damaged, or is no zip, tar or Parquet file: {reason}") from None


def _require_inside(file: Path, names: Iterable[str]) -> None:
    for name in names:
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise UserError(f"{file}: refused, since {name!r} would land outside the folder")


def _unpack_parquet(file: Path, folder: Path, classes: Sequence[str]) -> None:
    """Rows of `image` (bytes and path), `domain` and `label` become `<domain>/<label>/<path>`."""
    table = pyarrow.parquet.ParquetFile(file)
    columns = ["image", "domain", "label"]
    if missing := [name for name in columns if name not in table.schema_arrow.names]:
        raise UserError(f"{file} has no column {missing[0]!r}; it needs {', '.join(columns)}")
    names = {"label": dict(enumerate(classes)), "domain": {}} | _category_names(table)
    with progress(f"Unpacking {file.name}", table.metadata.num_rows) as advance:
        for row in (row for rows in table.iter_batches(256, columns=columns) for row in rows.to_pylist()):
            image = row["image"] if isinstance(row["image"], dict) else {"bytes": row["image"]}
            if None in (image.get("bytes"), row["domain"], row["label"]):
                raise UserError(f"{file}: a row lacks its image bytes, domain or label")
            place = [str(names[key].get(row[key], row[key])).replace("/", "_") for key in ("domain", "label")]
            _require_inside(file, ["/".join(place)])
            _write_new(folder.joinpath(*place), _file_name(image, file), image["bytes"])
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
    except Image.UnidentifiedImageError:
        raise UserError(f"{file}: the image {name} is not a picture in a known format") from None


def _write_new(folder: Path, name: PurePosixPath, content: bytes) -> None:
    """Two different images of one name are both kept."""
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / name).exists():
        name = name.with_stem(f"{name.stem}-{hashlib.sha256(content).hexdigest()[:12]}")
    (folder / name).write_bytes(content)
