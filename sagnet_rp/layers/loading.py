"""From a class's name in a config to its instances, and the hash of its source."""

import hashlib
import inspect
import sys
from importlib import import_module, util
from pathlib import Path

from sagnet_rp.errors import UserError
from sagnet_rp.layers.base import Layer
from sagnet_rp.settings.plugins import LayerSettings


class LayerClass:
    """Imports the class. Only training does this: opening a run never runs code that it names."""

    def __init__(self, name: str, settings: LayerSettings) -> None:
        self.setting, self.args = f"layers.{name}", settings.args
        try:
            found = _import(settings.class_name)
        except (ImportError, AttributeError, OSError, SyntaxError, ValueError) as error:
            raise UserError(
                f"{self.setting}.class: cannot load {settings.class_name!r} ({error}). "
                "Write module.Class, or file.py:Class from the current folder"
            ) from None
        if not (isinstance(found, type) and issubclass(found, Layer)):
            raise UserError(f"{self.setting}.class: {settings.class_name} is no subclass of sagnet_rp.Layer")
        self.kind = found

    def build(self, channels: int) -> Layer:
        accepted = inspect.signature(self.kind).parameters
        try:
            return self.kind(**({"channels": channels} if "channels" in accepted else {}), **self.args)
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.setting}.args: {error}; {self.kind.__name__} takes {', '.join(accepted)}") from None

    def source_hash(self) -> str:
        """Of the whole files that define the class and its bases, so that an edited helper function counts."""
        bases = [base for base in self.kind.__mro__ if issubclass(base, Layer) and base is not Layer]
        files = dict.fromkeys(inspect.getfile(base) for base in bases)
        return hashlib.sha256(b"".join(b"\n".join(Path(file).read_bytes().splitlines()) for file in files)).hexdigest()


def _import(reference: str) -> object:
    home, _, name = reference.rpartition(":" if ":" in reference else ".")
    if not home.endswith(".py"):
        if "" not in sys.path:
            sys.path.append("")  # the current folder, as under `python -m`
        return getattr(import_module(home), name)
    path = Path(home).expanduser().resolve()
    spec = util.spec_from_file_location(f"_layer_{path.stem}", path)
    assert spec
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # never stale bytecode: the hash is of this text
    return getattr(module, name)
