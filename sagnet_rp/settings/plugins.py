"""Settings that name a class: a layer or an algorithm."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, field_validator

from sagnet_rp.settings.base import Settings, Several
from sagnet_rp.settings.loading import Unquoted

Place = PositiveInt | Literal["pooled"]


class LayerSettings(Settings):
    """A subclass of `sagnet_rp.Layer`, and where it goes."""

    class_name: str = Field(alias="class")
    """module.Class, or file.py:Class."""
    strides: Annotated[Several[Place], Field(min_length=1)]
    """A CNN's strides or a ViT's blocks; pooled is the classifier's input. Each place gets its own instance."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of the class."""

    @field_validator("args")
    @classmethod
    def _give_types(cls, args: dict[str, Any]) -> Any:
        return typed(args)


def typed(value: Any) -> Any:
    """Unquoted text that spells a number or a truth value becomes one."""
    if isinstance(value, dict):
        return {str(key): typed(member) for key, member in value.items()}
    if isinstance(value, list):
        return [typed(member) for member in value]
    if not isinstance(value, Unquoted):
        return value
    for parse in (int, float, lambda text: json.loads(text.lower())):
        try:
            return parse(value)
        except ValueError:
            continue
    return str(value)
