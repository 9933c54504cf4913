"""What is learnt by reading a whole file, remembered until that file changes."""

import hashlib
import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sagnet_rp.data.download import cache_home, file_sha256
from sagnet_rp.data.threads import attempt_each
from sagnet_rp.errors import UserError, describe
from sagnet_rp.files.progress import track

if TYPE_CHECKING:
    from sagnet_rp.data.dataset import Sample

NO_CACHE = (OSError, sqlite3.Error)  # a cache that is read-only, full or damaged costs time and nothing else
SELECT, STORE = "SELECT answer FROM answers WHERE name = ? AND stamp = ?", "REPLACE INTO answers VALUES (?, ?, ?)"
_known: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
"""This process's answers, by question and then by path and stamp. A sweep asks the same for each of its runs."""


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def survey(paths: Sequence[Path | str], ask: Callable[[Path], str], question: str, verb: str) -> list[str | UserError]:
    """`ask(file)` for each file, or its error. Answers are remembered under `question`, and errors are not."""
    files = [(str(path), _stamp(path)) for path in paths]
    known = _known[question]
    if missing := [file for file in files if file not in known]:
        names = {file: short_hash([question, str(Path(file[0]).absolute())]) for file in missing}
        with suppress(*NO_CACHE), _table() as table:
            for file, name in names.items():
                if row := table.execute(SELECT, (name, file[1])).fetchone():
                    known[file] = row[0]
    new = [*dict.fromkeys(file for file in missing if file not in known)]
    if not new:
        return [known[file] for file in files]
    answers = dict(zip(new, track(attempt_each(ask, [Path(path) for path, _ in new]), verb, len(new)), strict=True))
    known |= {file: answer for file, answer in answers.items() if isinstance(answer, str)}
    with suppress(*NO_CACHE), _table() as table:
        table.executemany(STORE, [(names[file], file[1], known[file]) for file in new if file in known])
    return [answers[file] if file in answers else known[file] for file in files]


def content_hashes(paths: Sequence[Path | str]) -> list[str]:
    """Each file's SHA-256; blank for a file that cannot be opened, which whoever decodes it will name."""
    return [answer if isinstance(answer, str) else "" for answer in survey(paths, _sha256, "sha256", "Hashing")]


def contents_digest(samples: Iterable["Sample"]) -> str:
    """Equal for two copies of these files, wherever they lie."""
    ordered = sorted(samples, key=lambda sample: sample.key)
    return short_hash(content_hashes([sample.path for sample in ordered]))


def _sha256(path: Path) -> str:
    try:
        return file_sha256(path)
    except OSError as error:
        raise UserError(describe(error)) from None


def _stamp(path: Path | str) -> str:
    """The change time moves even where `cp -p` keeps the size and the date."""
    try:
        status = os.stat(path)  # noqa: PTH116 (making a Path costs more than the call)
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@contextmanager
def _table() -> Iterator[sqlite3.Connection]:
    cache_home().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(cache_home() / "files.sqlite")) as table, table:
        table.execute("CREATE TABLE IF NOT EXISTS answers (name TEXT PRIMARY KEY, stamp TEXT, answer TEXT)")
        yield table
