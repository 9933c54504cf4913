"""The base of all settings, and the kinds of value that they share."""

from pathlib import Path
from types import NoneType
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

NONE = ("none", "None", "null")
T = TypeVar("T")
Share = Annotated[float, Field(ge=0, le=1)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Several = Annotated[list[T], BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value or [])]
"""A list, for which one bare value may stand."""


class Settings(BaseModel):
    """A frozen group of settings. A group with a `preset` field can be given as the preset's name alone."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if isinstance(given, str) and "preset" in cls.model_fields:
            return {"preset": given}
        if not isinstance(given, dict):
            return given
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        for key in given:
            if key not in fields:
                raise ValueError(f"unknown setting {key!r}; choose from {', '.join(fields)}")
        optional = {key for key in given if NoneType in get_args(fields[key].annotation)}
        return {key: None if key in optional and value in NONE else value for key, value in given.items()}
