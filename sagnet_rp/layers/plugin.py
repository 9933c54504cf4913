"""The door for layers and algorithms: from a class's name in a config to its instances, and to its identity."""

import hashlib
import inspect
import sys
import traceback
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module, util
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.layers.sources import is_ours, sources_of
from sagnet_rp.settings.plugins import DEFINED_HERE, NO_SOURCE, OBJECT, TOKENS, ClassSettings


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

    @property
    def files(self) -> list[Path]:
        """The user's source files behind the class: its own, its bases', and all that those import. May be none."""
        return [] if is_ours(self.kind) else list(sources_of(self.kind, self.base))

    def identity(self) -> str:
        """Return a shipped class's version, or a hash of its source. A class without any is always new."""
        if is_ours(self.kind):
            return f"version {self.kind.version}"
        sources = sources_of(self.kind, self.base)
        if not sources:
            return TOKENS.setdefault(self.kind, f"{uuid.uuid4().hex} {NO_SOURCE}")
        if edited := [file for file, text in sources.items() if file.is_file() and file.read_bytes() != text]:
            notice(
                f"warning: {edited[0]} has changed since it was imported. The run has, and records, the earlier code."
            )
        shipped_bases = [base for base in self.kind.__mro__ if is_ours(base) and base is not self.base]
        versions = [f"version {base.version}".encode() for base in shipped_bases]
        texts = [b"\n".join(text.splitlines()) for text in sources.values()]
        return hashlib.sha256(b"".join([*texts, *versions])).hexdigest()


@contextmanager
def blamed(kind: type, setting: str) -> Iterator[None]:
    """Turn an error that passed through a user's class into one that names their file and line."""
    try:
        yield
    except (UserError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        theirs = {base.__module__ for base in kind.__mro__ if not is_ours(base) and base not in nn.Module.__mro__}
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


def build_each(setting: str, given: Sequence[ClassSettings], base: type, run: Path) -> list[Any]:
    """Lightning's loggers or callbacks. In an argument, `{run}` stands for the run's folder."""
    built = []
    for one in given:
        if one.class_name.startswith(OBJECT) and one.class_name not in DEFINED_HERE:
            notice(f"{setting}: {one.class_name} lived in another process, and is left out.")
            continue
        found: Any = DEFINED_HERE.get(one.class_name) or _import(one.class_name, setting)
        args = {
            key: value.replace("{run}", str(run)) if isinstance(value, str) else value
            for key, value in one.args.items()
        }
        try:
            built.append(found(**args) if isinstance(found, type) else found)
        except (TypeError, ValueError, ImportError) as error:
            raise UserError(f"{setting}: {one.class_name}: {error}") from None
        if not isinstance(built[-1], base):
            raise UserError(f"{setting}: {one.class_name} is no {base.__name__} of pytorch_lightning")
    return built
