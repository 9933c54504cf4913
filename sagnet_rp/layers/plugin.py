"""The door for layers and algorithms: from a class's name in a config to its instances, and to its identity."""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, util
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sagnet_rp.errors import UserError
from sagnet_rp.settings.classes import DEFINED_HERE, code_digest, is_importable
from sagnet_rp.settings.plugins import ClassSettings

FORMAT_1_LAYERS = Path(__file__).with_name("format1.txt")
"""The shipped layers' first text. It is part of the stored hash of every subclass, so it never changes."""


class Plugin:
    """Imports the class. Only training does this: opening a run never runs code that it names."""

    def __init__(self, setting: str, settings: ClassSettings, base: type[nn.Module], found: type | None = None) -> None:
        self.setting, self.args, self.base = setting, settings.args, base
        kind = found or DEFINED_HERE.get(settings.class_name) or _import(settings.class_name, setting)
        if not (isinstance(kind, type) and issubclass(kind, base)):
            raise UserError(f"{setting}.class: {settings.class_name} is no subclass of sagnet_rp.{base.__name__}")
        self.kind: Any = kind

    def takes(self, argument: str) -> bool:
        return argument in inspect.signature(self.kind).parameters

    def build(self, **offered: Any) -> Any:
        """An instance from the config's `args`, and from whatever of `offered` the constructor names."""
        own_constructor = self.kind.__init__ is not nn.Module.__init__
        signature = inspect.signature(self.kind) if own_constructor else inspect.Signature()
        arguments = {name: value for name, value in offered.items() if name in signature.parameters} | self.args
        takes = ", ".join(name for name in signature.parameters if name not in offered) or "no arguments"
        try:
            signature.bind(**arguments)
            with blamed(self.kind, self.setting):
                return self.kind(**arguments)
        except UserError:
            raise
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.setting}.args: {error}; {self.kind.__name__} takes {takes}") from None

    def identity(self) -> str:
        """A shipped class's version, or a hash of the whole files that define a user's class and its bases."""
        if _is_shipped(self.kind):
            return f"version {self.kind.version}"
        bases = [base for base in self.kind.__mro__ if issubclass(base, self.base) and base is not self.base]
        return hashlib.sha256(b"".join(dict.fromkeys(map(_text_of, bases)))).hexdigest()


def _is_shipped(kind: type) -> bool:
    return kind.__module__.startswith("sagnet_rp.")


def _text_of(kind: Any) -> bytes:
    if kind.__module__ == "sagnet_rp.layers.statistics" and kind.version == 1:
        path = FORMAT_1_LAYERS
    elif _is_shipped(kind):
        return f"{kind.__name__} version {kind.version}".encode()
    elif is_importable(kind) or kind.__module__.startswith("_plugin_"):
        path = Path(inspect.getfile(kind))
    else:
        return code_digest(kind).encode()
    return b"\n".join(path.read_bytes().splitlines())


@contextmanager
def blamed(kind: type, setting: str) -> Iterator[None]:
    """Turn an error that passed through a user's class into one that names their file and line."""
    try:
        yield
    except (UserError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        theirs = {base.__module__ for base in kind.__mro__ if not _is_shipped(base) and base not in nn.Module.__mro__}
        if not (place := _last_place(error, theirs)):
            raise
        raise UserError(f"{setting}: {place}: {type(error).__name__}: {error}") from error


def _last_place(error: BaseException, modules: set[str]) -> str | None:
    frames = traceback.walk_tb(error.__traceback__)
    places = [f"{f.f_code.co_filename}, line {line}" for f, line in frames if f.f_globals.get("__name__") in modules]
    return places[-1] if places else None


def _import(reference: str, setting: str) -> object:
    home, _, name = reference.rpartition(":" if ":" in reference else ".")
    module_name = home
    try:
        if not home.endswith(".py"):
            if "" not in sys.path:
                sys.path.append("")  # the current folder, as under `python -m`
            return getattr(import_module(home), name)
        path = Path(home).expanduser().resolve()
        module_name = f"_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
        spec = util.spec_from_file_location(module_name, path)
        assert spec
        module = sys.modules[module_name] = util.module_from_spec(spec)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))  # never stale bytecode: the hash is of this text
        return getattr(module, name)
    except Exception as error:  # importing runs the user's code
        place = f"{error.filename}, line {error.lineno}" if isinstance(error, SyntaxError) else None
        if place := place or _last_place(error, {module_name}):
            cause = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
            raise UserError(f"{setting}.class: cannot load {reference!r}: {place}: {cause}") from error
        raise UserError(
            f"{setting}.class: cannot load {reference!r} ({error}). "
            "Write module.Class, or file.py:Class from the current folder"
        ) from None
