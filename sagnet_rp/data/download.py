"""The one downloader."""

import hashlib
import os
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from sagnet_rp.errors import UserError
from sagnet_rp.files.atomic import atomic
from sagnet_rp.files.progress import progress


def cache_home() -> Path:
    """Where downloads and decoded images are kept: `$SAGNET_RP_HOME`, or `~/.cache/sagnet-rp`."""
    return Path(os.environ.get("SAGNET_RP_HOME") or "~/.cache/sagnet-rp").expanduser()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(url: str, dest: Path, sha256: str | None = None) -> Path:
    """Fetch `url` to `dest`, unless it is there already. Only a whole file with the right checksum gets that name."""
    if dest.is_file() and (sha256 is None or file_sha256(dest) == sha256):
        return dest
    try:
        with atomic(dest) as partial:
            _fetch(url, partial, dest.name)
            if sha256 is not None and (found := file_sha256(partial)) != sha256:
                raise OSError(f"its SHA-256 is {found}, not {sha256}")
    except (OSError, HTTPException) as error:
        raise UserError(f"cannot download {url}: {error}. Fetch it by hand and save it as {dest}") from None
    return dest


def _fetch(url: str, path: Path, label: str) -> None:
    with urlopen(url, timeout=60) as reply, path.open("wb") as file:
        promised = reply.length
        with progress(f"Downloading {label}", promised) as advance:
            while chunk := reply.read(1 << 18):
                advance(file.write(chunk))
        if promised is not None and file.tell() != promised:
            raise OSError(f"the reply was cut off after {file.tell()} of {promised} bytes")
