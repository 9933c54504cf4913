"""Classes that are given as values. Settings hold only text, so each gets a name, and this process remembers it."""

import dis
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType

DEFINED_HERE: dict[str, type] = {}
"""Classes that no other process can import: those of a notebook, of the running script, or of a function."""

PLAIN = (bool, int, float, str, bytes, type(None))


def is_importable(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    in_a_file = kind.__module__ != "__main__" and getattr(module, "__file__", None)
    return bool(in_a_file) and getattr(module, kind.__qualname__, None) is kind


def reference_to(kind: type) -> str:
    if not is_importable(kind):
        # A function can make many classes of one name.
        suffix = f"_{code_digest(kind)[:8]}" if "<locals>" in kind.__qualname__ else ""
        DEFINED_HERE[name := f"__main__.{kind.__name__}{suffix}"] = kind
        return name
    package = sys.modules["sagnet_rp.layers"] if kind.__module__.startswith("sagnet_rp.layers.") else None
    return f"{package.__name__ if package else kind.__module__}.{kind.__name__}"


def code_digest(kind: type) -> str:
    """A hash of a class's bytecode, and of the functions, classes and constants of its module that it uses."""
    return hashlib.sha256("\n".join(_describe(kind, kind.__module__, set())).encode()).hexdigest()


def _describe(value: object, module: str, seen: set[int]) -> Iterator[str]:
    if isinstance(value, PLAIN):
        yield repr(value)
    elif isinstance(value, frozenset):
        yield repr(sorted(map(repr, value)))
    elif id(value) not in seen:
        if isinstance(value, type | FunctionType):
            seen.add(id(value))
        for part in _parts(value, module):
            yield from _describe(part, module, seen)


def _parts(value: object, module: str) -> list[object]:
    if isinstance(value, tuple):
        return [*value]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, property):
        return [value.fget]
    if hasattr(value, "__wrapped__"):  # a decorated function, or a static method
        return [value.__wrapped__]
    if getattr(value, "__module__", None) != module:
        return []
    if isinstance(value, type):
        members = sorted(vars(value).items())
        return [*value.__bases__, *(member for member in members if callable(member[1]) or "__" not in member[0])]
    if isinstance(value, FunctionType):
        used = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                used.append(cell.cell_contents)
        return [value.__code__, value.__defaults__, *(value.__kwdefaults__ or {}).items(), *used]
    return []


def _names(code: CodeType) -> list[str]:
    """The global variables that `code` reads."""
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    return own + [name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)]
