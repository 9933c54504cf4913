"""What is kept between runs: downloads, and what was learnt by reading a file."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from sagnet_rp.errors import UserError, describe
from sagnet_rp.files.progress import progress, track
from sagnet_rp.files.threads import attempt_each
from sagnet_rp.files.writing import atomic

NO_CACHE = (OSError, sqlite3.Error)  # a cache that is read-only, full or damaged costs time and nothing else


def cache_home() -> Path:
    """Where downloads, decoded images and features are kept: `$SAGNET_RP_HOME`, or `~/.cache/sagnet-rp`."""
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


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


class Cache:
    """Answers by key, in an SQLite file that processes share. Those that were asked for stay in memory too."""

    def __init__(self, name: str | None) -> None:
        self.file = cache_home() / f"{name}.sqlite" if name else None
        self.known: dict[str, bytes] = {}

    def missing(self, keys: Iterable[str]) -> list[str]:
        """Load these answers, and give the keys that have none."""
        wanted = [key for key in dict.fromkeys(keys) if key not in self.known]
        if wanted and self.file:
            with suppress(*NO_CACHE), _table(self.file) as table:
                for key in wanted:
                    self.known.update(table.execute("SELECT key, answer FROM cache WHERE key = ?", (key,)))
        return [key for key in wanted if key not in self.known]

    def store(self, answers: Mapping[str, bytes]) -> None:
        self.known |= answers
        if answers and self.file:
            with suppress(*NO_CACHE), _table(self.file) as table:
                table.executemany("REPLACE INTO cache VALUES (?, ?)", answers.items())


@contextmanager
def _table(file: Path) -> Iterator[sqlite3.Connection]:
    file.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(file, timeout=60)) as table, table:
        table.execute("CREATE TABLE IF NOT EXISTS cache (key TEXT PRIMARY KEY, answer BLOB)")
        yield table


@cache
def _surveyed(home: Path) -> Cache:
    """One for the process, since a sweep asks the same for each of its runs."""
    return Cache("files")


def survey(paths: Sequence[Path | str], ask: Callable[[Path], str], question: str, verb: str) -> list[str | UserError]:
    """`ask(file)` for each file, or its error. Answers are remembered under `question`, until the file changes."""
    answers = _surveyed(cache_home())
    keys = [ascii(f"{question} {file_stamp(path)} {os.path.abspath(path)}") for path in paths]  # noqa: PTH100
    path_of, found = dict(zip(keys, paths, strict=True)), {}
    if new := answers.missing(keys):
        found = dict(
            zip(new, track(attempt_each(ask, [Path(path_of[key]) for key in new]), verb, len(new)), strict=True)
        )
        answers.store({key: answer.encode() for key, answer in found.items() if isinstance(answer, str)})
    return [found[key] if key in found else answers.known[key].decode() for key in keys]


def content_hashes(paths: Sequence[Path | str]) -> list[str]:
    """Each file's SHA-256; blank for a file that cannot be opened, which whoever decodes it will name."""
    return [answer if isinstance(answer, str) else "" for answer in survey(paths, _sha256, "sha256", "Hashing")]


def _sha256(path: Path) -> str:
    try:
        return file_sha256(path)
    except OSError as error:
        raise UserError(describe(error)) from None


def file_stamp(path: Path | str) -> str:
    """The change time moves even where `cp -p` keeps the size and the date."""
    try:
        status = os.stat(path)  # noqa: PTH116 (making a Path costs more than the call)
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
