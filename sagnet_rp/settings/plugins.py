"""Settings that name a class: a layer or an algorithm."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, field_validator

from sagnet_rp.settings.base import Settings, Several
from sagnet_rp.settings.classes import reference_to
from sagnet_rp.settings.loading import Unquoted

Place = PositiveInt | Literal["pooled"]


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


class AlgorithmSettings(ClassSettings):
    """The loss: a shipped algorithm, or a subclass of `sagnet_rp.Algorithm`."""

    class_name: str = Field(default="erm", alias="class")
    """A shipped name such as vrex or coral, module.Class, or file.py:Class."""

    @field_validator("class_name")
    @classmethod
    def _shorten(cls, name: str) -> str:
        """Every spelling of a shipped algorithm is one setting, so that their runs pool."""
        shipped = re.fullmatch(r"(?:sagnet_rp\.algorithms\.(?:\w+\.)?)?(\w+)", name)
        return shipped[1].lower() if shipped else name


def typed(value: Any) -> Any:
    """Unquoted text that spells a number or a truth value becomes one."""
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
