"""The base of all settings, and the kinds of value that they share."""

import os
from collections.abc import Iterable
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo

from sagnet_rp.errors import brief

NONE = ("none", "None", "null")
T = TypeVar("T")
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


def _expand(path: Path) -> Path:
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for `~name` where no such user exists)


def _listed(value: Any) -> Any:
    if value is None:
        return []
    is_one_value = isinstance(value, str | dict) or not isinstance(value, Iterable)
    return [value] if is_one_value else value


UserPath = Annotated[Path, AfterValidator(_expand)]
Several = Annotated[list[T], BeforeValidator(_listed)]
"""A list, for which one bare value may stand."""


def fields_of(group: type[BaseModel]) -> dict[str, FieldInfo]:
    """Return a group's settings, under the names that users write."""
    return {field.alias or name: field for name, field in group.model_fields.items()}


class Settings(BaseModel):
    """A frozen group of settings. A group with a `preset` or a `class` field can be given as that field alone."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        fields = fields_of(cls)
        if isinstance(given, str) and "preset" in fields:
            return {"preset": given}
        if isinstance(given, str | type) and "class" in fields:
            return {"class": given}
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in fields:
                raise ValueError(f"unknown setting {brief(key)}; choose from {', '.join(fields)}")
        return {key: _fitted(value, fields[key].annotation) for key, value in given.items()}


def _fitted(value: Any, annotation: Any) -> Any:
    """Return a value as its setting takes it: `none` as None, and a path as text where it takes a name too."""
    kinds = get_args(annotation) or (annotation,)
    if isinstance(value, str) and value in NONE and NoneType in kinds:
        return None
    if isinstance(value, str) and not value.isascii():
        return str(value)  # pydantic takes a file name that is not UTF-8 only as a plain str
    return str(value) if isinstance(value, Path) and str in kinds else value
