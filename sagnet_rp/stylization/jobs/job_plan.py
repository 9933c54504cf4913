"""Which pictures a folder job makes, from which inputs, under which names."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from sagnet_rp.data.images import SUFFIXES, find_images
from sagnet_rp.errors import UserError

Named = dict[Path, Path]
"""Input files, under the relative names that they give to their outputs."""


@dataclass(frozen=True)
class Task:
    content: Path
    styles: tuple[Path, ...]
    output: Path
    """Relative to the job's folder."""


def gather(given: Sequence[Path], earlier_outputs: Collection[Path] = ()) -> Named:
    """The pictures in some files and folders. Each of several inputs keeps its path below their common parent."""
    for path in given:
        path.stat()  # a missing one is a mistake in the command, not a bad file to pass over
    places = [Path(os.path.abspath(path)) for path in given]  # noqa: PTH100 - a link keeps its own name
    root = Path(os.path.commonpath([place if place.is_dir() else place.parent for place in places]))
    named: Named = {}
    for path, place in zip(given, places, strict=True):
        found = [file for file in find_images(path) if _real(file) not in earlier_outputs] if path.is_dir() else [path]
        if not found:
            raise UserError(f"{path} holds no pictures")
        named |= {_writable(place.relative_to(root) / file.relative_to(path)): file for file in found}
    return named


def _real(file: Path) -> Path:
    return file.parent.resolve() / file.name


def _writable(name: Path) -> Path:
    return name if name.suffix.lower() in SUFFIXES else name.with_name(f"{name.name}.png")


def blended(contents: Named, styles: Named) -> list[Task]:
    """Each content once, in all the styles together."""
    return [Task(content, tuple(styles.values()), name) for name, content in contents.items()]


def all_pairs(contents: Named, styles: Named) -> list[Task]:
    """A copy of the contents' tree for each style, in a folder named after it."""
    stems = Counter(name.with_suffix("") for name in styles)
    folders = {name: name if stems[name.with_suffix("")] > 1 else name.with_suffix("") for name in styles}
    return [
        Task(content, (style,), folders[style_name] / name)
        for style_name, style in styles.items()
        for name, content in contents.items()
    ]


def random_pairs(contents: Named, styles: Named, seed: int, readable: Callable[[Path], bool]) -> list[Task]:
    """Each content once, in a style drawn from the seed and its own name, so that other contents do not matter."""
    pool, tasks = list(styles.values()), []
    for name, content in contents.items():
        first = int.from_bytes(hashlib.sha256(os.fsencode(f"{seed}/{name.as_posix()}")).digest())
        candidates = (pool[(first + offset) % len(pool)] for offset in range(len(pool)))
        if style := next(filter(readable, candidates), None):
            tasks.append(Task(content, (style,), name))
    return sorted(tasks, key=lambda task: task.styles)
