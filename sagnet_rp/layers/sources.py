"""The source code behind a user's class, as it was when Python imported it."""

import ast
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib import util
from pathlib import Path
from weakref import WeakKeyDictionary

SOURCES: WeakKeyDictionary[type, dict[Path, bytes]] = WeakKeyDictionary()
TEXTS: dict[str, tuple[object, bytes]] = {}
"""By a module's name: its spec, which each import or reload makes anew, and its text when that was first seen."""


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("sagnet_rp.")


def sources_of(kind: type, base: type) -> dict[Path, bytes]:
    """Return the text of each file behind a subclass of `base`, or none if it has no file, as in a notebook.

    The base class calls this as each subclass is defined, so a later edit of a file changes nothing here.
    """
    if kind not in SOURCES:
        SOURCES[kind] = _read_sources([one for one in kind.__mro__ if issubclass(one, base) and not is_ours(one)])
    return SOURCES[kind]


def _read_sources(classes: list[type]) -> dict[Path, bytes]:
    modules: dict[Path, str] = {}
    for kind in classes:
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        if not file or "<locals>" in kind.__qualname__:  # a function's arguments are in no file
            return {}
        modules[Path(file).resolve()] = kind.__module__

    texts: dict[Path, bytes] = {}
    waiting = list(modules)
    for file in waiting:
        if not file.is_file():
            return {}
        texts[file] = _text_at_import(file, modules[file])
        for imported, name in _imported_by(texts[file], modules[file]):
            if imported not in modules:
                modules[imported] = name
                waiting.append(imported)
    return texts


def _text_at_import(file: Path, module: str) -> bytes:
    spec = getattr(sys.modules.get(module), "__spec__", None)
    if spec is None or TEXTS.get(module, (None,))[0] is not spec:
        TEXTS[module] = spec, file.read_bytes()
    return TEXTS[module][1]


def _imported_by(text: bytes, module: str) -> Iterator[tuple[Path, str]]:
    """Yield the file and the name of each module that a text imports anywhere, apart from installed ones and ours."""
    installed = [Path(sysconfig.get_path("stdlib")), Path(__file__).resolve().parents[1]]
    package = getattr(sys.modules.get(module), "__package__", module.rpartition(".")[0])
    for node in ast.walk(ast.parse(text)):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            start = "." * node.level + (node.module or "")
            names = [start, *(f"{start}{'.' if node.module else ''}{alias.name}" for alias in node.names)]
        for name in names:
            with suppress(ImportError, ValueError, AttributeError):  # a name that is no module
                spec = util.find_spec(name, package)
                if spec and spec.origin and spec.origin.endswith(".py"):
                    path = Path(spec.origin).resolve()
                    if not {"site-packages", "dist-packages"} & {*path.parts} and not {*installed} & {*path.parents}:
                        yield path, spec.name
