"""Settings that name a class, a layer or an algorithm, and the ranges that a search draws its arguments from."""

import json
import math
import re
import sys
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, field_validator, model_validator

from sagnet_rp.errors import UserError
from sagnet_rp.settings.base import Settings, Several
from sagnet_rp.settings.yaml_text import Unquoted

OBJECT = "an object of "
DEFINED_HERE: dict[str, Any] = {}
"""Classes that no other process can import. Settings hold only text, so each gets a name, which this remembers."""
NO_SOURCE = "without a source file"
TOKENS: dict[type, str] = {}
"""What stands for the source of a class that has no file. Each call of `train` or `sweep` starts with none."""

Place = PositiveInt | Literal["pooled"]


def is_importable(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    in_a_file = kind.__module__ != "__main__" and getattr(module, "__file__", None)
    return bool(in_a_file) and getattr(module, kind.__qualname__, None) is kind


def reference_to(kind: type) -> str:
    if not is_importable(kind):
        name = f"__main__.{kind.__name__}"
        while "<locals>" in kind.__qualname__ and DEFINED_HERE.get(name, kind) is not kind:
            name += "_"  # a function can make many classes of one name
        DEFINED_HERE[name] = kind
        return name
    package = "sagnet_rp.layers" if kind.__module__.startswith("sagnet_rp.layers.") else kind.__module__
    return f"{package}.{kind.__name__}"


class ClassSettings(Settings):
    class_name: str = Field(alias="class")
    """module.Class, or file.py:Class."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of the class."""

    @field_validator("class_name", mode="before")
    @classmethod
    def _name_a_class(cls, given: Any) -> Any:
        return reference_to(given) if isinstance(given, type) else given

    @field_validator("args")
    @classmethod
    def _give_types(cls, args: dict[str, Any]) -> Any:
        return typed(args)


class LayerSettings(ClassSettings):
    """A subclass of `sagnet_rp.Layer`, and where it goes."""

    strides: Annotated[Several[Place], Field(min_length=1)]
    """A CNN's strides or a ViT's blocks; pooled is the classifier's input. Each place gets its own instance."""


class AttachedSettings(ClassSettings):
    """A Lightning logger or callback. From Python it may be the object itself."""

    @model_validator(mode="before")
    @classmethod
    def _name_an_object(cls, given: Any) -> Any:
        if isinstance(given, str | type | dict | ClassSettings):
            return given
        DEFINED_HERE[name := f"{OBJECT}{type(given).__name__} at {id(given):x}"] = given
        return {"class": name}


class AlgorithmSettings(ClassSettings):
    """The loss: a shipped algorithm, or a subclass of `sagnet_rp.Algorithm`."""

    class_name: str = Field(default="erm", alias="class")
    """A shipped name such as vrex or coral, module.Class, or file.py:Class."""

    @field_validator("class_name")
    @classmethod
    def _shorten(cls, name: str) -> str:
        """Return one name for every spelling of a shipped algorithm, so that their runs pool."""
        shipped = re.fullmatch(r"(?:sagnet_rp\.algorithms\.(?:\w+\.)?)?(\w+)", name)
        return shipped[1].lower() if shipped else name


def typed(value: Any) -> Any:
    """Return the value with each unquoted text that spells a number or a truth value turned into one."""
    if isinstance(value, dict):
        return {str(key): typed(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [typed(member) for member in value]
    if not isinstance(value, Unquoted):
        return value
    for parse in (int, float, lambda text: json.loads(text.lower())):
        try:
            return parse(value)
        except ValueError:
            continue
    return str(value)


@dataclass(frozen=True)
class Uniform:
    """Between `low` and `high`, to four digits, or rounded down if `whole`."""

    low: float
    high: float
    whole: bool = False

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise UserError(f"a range needs finite bounds, the lower first, not {self.low} and {self.high}")

    def at(self, share: float) -> float:
        value = self._between(share)
        return math.floor(value) if self.whole else min(max(float(f"{value:.4g}"), self.low), self.high)

    def _between(self, share: float) -> float:
        return (1 - share) * self.low + share * self.high


class LogUniform(Uniform):
    """Uniform in the logarithm. The bounds are the values themselves, as in `LogUniform(1e-3, 1e-1)`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low <= 0:
            raise UserError(f"a logarithmic range needs bounds above 0, not {self.low}")

    def _between(self, share: float) -> float:
        return self.low * (self.high / self.low) ** share


@dataclass(frozen=True, init=False)
class Choice:
    """One of `values`, each as likely as the others."""

    values: tuple[Any, ...]

    def __init__(self, *values: Any) -> None:
        if not values:
            raise UserError("a choice needs at least one value")
        object.__setattr__(self, "values", values)

    def at(self, share: float) -> Any:
        return self.values[int(share * len(self.values))]


Range = Uniform | LogUniform | Choice


def read_range(given: object) -> Range:
    """Return the range that is written as `log:LOW:HIGH` or `uniform:LOW:HIGH`, either with `:int`, or as a list."""
    if isinstance(given, Uniform | Choice):
        return given
    if isinstance(given, list | tuple):
        return Choice(*given)
    match str(given).split(":"):
        case ["log" | "uniform" as kind, low, high, *rest] if rest in ([], ["int"]):
            try:
                bounds = float(low), float(high)
            except ValueError:
                raise UserError(f"the bounds of {given!r} are not numbers") from None
            return (LogUniform if kind == "log" else Uniform)(*bounds, whole=bool(rest))
    raise UserError(f"{given!r} is no range: write log:LOW:HIGH, uniform:LOW:HIGH or a list of values")
