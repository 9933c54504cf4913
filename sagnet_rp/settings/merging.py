"""Trees of settings, and how one is laid over another."""

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

from sagnet_rp.errors import UserError, brief
from sagnet_rp.settings.base import NONE, fields_of
from sagnet_rp.settings.yaml_text import BLANK, MAX_DEPTH

Tree = dict[str, Any]


def alternatives(annotation: Any) -> list[Any]:
    """The types of a union, without their constraints."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [annotation]


def group_of(annotation: Any) -> type[BaseModel] | None:
    """The group of settings that a field may hold."""
    kinds = alternatives(annotation)
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def merge(tree: Any, changes: Mapping[str, Any], model: type[BaseModel] | None = None) -> Tree:
    """`changes` laid over `tree`, which are settings of `model`. Keys may be dotted.

    A group that was a preset's name keeps that preset, an empty group changes nothing, and an algorithm that is given
    another `class` loses the earlier one's `args`.
    """
    return _lay(tree, [changes], model or Any, ())


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    """The leaves of a tree under their dotted names."""
    leaves: Tree = {}
    for key, value in tree.items():
        leaves |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return leaves


def _lay(old: Any, changes: list[Any], annotation: Any, path: tuple[str, ...]) -> Any:
    """One setting or group after `changes`, which are all that one config says of it. BLANK is an unset group."""
    if len(path) > MAX_DEPTH:
        raise UserError(f"{'.'.join(path[:3])}...: nested deeper than {MAX_DEPTH} levels")
    members: dict[str, list[Any]] | None = None
    for change in changes:
        change = _spelled_out(change, annotation, path)
        if isinstance(change, Mapping):
            members = members or {}
            for dotted, value in change.items():
                key, dot, rest = str(dotted).partition(".")
                members.setdefault(key, []).append({rest: value} if dot else value)
        elif change is not BLANK:
            old, members = change, None
        elif not (members or isinstance(old, dict) or group_of(annotation) or _open_group(annotation)):
            old = None
    if members is None:
        return old
    merged = _as_group(old)
    if "class" in members and "class" in merged and members["class"][-1] != merged["class"] and _whole(annotation):
        merged.pop("args", None)
    for key, values in members.items():
        merged[key] = _lay(merged.get(key, BLANK), values, _member(annotation, key), (*path, key))
        if merged[key] is BLANK:
            del merged[key]
    return merged


def _spelled_out(value: Any, annotation: Any, path: tuple[str, ...]) -> Any:
    """A group's short forms: nothing at all, and a class alone."""
    group, kinds = group_of(annotation), alternatives(annotation)
    if value is BLANK or isinstance(value, Mapping | BaseModel) or not (group or _open_group(annotation)):
        return value
    if value is None and NoneType not in kinds:
        return BLANK
    if NoneType in kinds and (value is None or (isinstance(value, str) and value in NONE)):
        return value
    if group and "class" in fields_of(group):
        return {"class": value}
    if len(kinds) == 1 and not (group and "preset" in fields_of(group)):
        raise UserError(f"{'.'.join(path)} is a group of settings, and cannot be {brief(value)}")
    return value


def _whole(annotation: Any) -> bool:
    """Whether a class alone is a whole group. A layer also needs places, and keeps them and its `args`."""
    group = group_of(annotation)
    return bool(group and not any(field.is_required() for key, field in fields_of(group).items() if key != "class"))


def _as_group(value: Any) -> Tree:
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True, exclude_unset=True)
    if isinstance(value, dict):
        return dict(value)
    return {"preset": value} if isinstance(value, str) and value and value not in NONE else {}


def _open_group(annotation: Any) -> Any:
    """The `dict[str, ...]` that a field may hold, whose keys the user picks."""
    return next((kind for kind in alternatives(annotation) if get_origin(kind) is dict), None)


def _member(annotation: Any, key: str) -> Any:
    if group := group_of(annotation):
        field = fields_of(group).get(key)
        return field.annotation if field else Any
    return get_args(kind)[1] if (kind := _open_group(annotation)) else Any
