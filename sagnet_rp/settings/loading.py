"""Configs and dotted overrides, merged into typed settings."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import count
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from sagnet_rp.errors import UserError, about, brief
from sagnet_rp.files.formats import FORMAT, check_format
from sagnet_rp.settings.base import NONE, fields_of
from sagnet_rp.settings.yaml_text import BLANK, MAX_BYTES, MAX_DEPTH, parse_yaml

Tree = dict[str, Any]

S = TypeVar("S", bound=BaseModel)
Config = str | os.PathLike[str] | Mapping[str, Any]
"""A shipped name, a YAML file, or what such a file would hold."""

MAX_BASES = 64
FOLDERS = {
    "datasets": "dataset",
    "backbones": "backbone",
    "tunings": "tuning",
    "methods": "method",
    "schedules": "schedule",
    "addons": "add-on",
    "recipes": "recipe",
}
"""The folders of the shipped configs that `train` takes, and what each holds."""
_PACKAGE = Path(__file__).resolve().parents[1]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel or checkout


def alternatives(annotation: Any) -> list[Any]:
    """Return the types of a union, without their constraints."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [annotation]


def group_of(annotation: Any) -> type[BaseModel] | None:
    """Return the group of settings that a field may hold."""
    kinds = alternatives(annotation)
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def merge(tree: Any, changes: Mapping[str, Any], model: type[BaseModel] | None = None) -> Tree:
    """Return `changes` laid over `tree`. Both are settings of `model`, and their keys may be dotted.

    A group that was a preset's name keeps that preset, an empty group changes nothing, and an algorithm that is given
    another `class` loses the earlier one's `args`.
    """
    return _lay(tree, [changes], model or Any, ())


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    """Return the leaves of a tree under their dotted names."""
    leaves: Tree = {}
    for key, value in tree.items():
        leaves |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return leaves


def _lay(old: Any, changes: list[Any], annotation: Any, path: tuple[str, ...]) -> Any:
    """Return one setting or group after all that one config `changes` of it. BLANK stands for an unset group."""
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
    """Return a group in full, where it was given as nothing at all, or as a class alone."""
    group = group_of(annotation)
    kinds = alternatives(annotation)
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
    """Return the `dict[str, ...]` that a field may hold, whose keys the user picks."""
    return next((kind for kind in alternatives(annotation) if get_origin(kind) is dict), None)


def _member(annotation: Any, key: str) -> Any:
    if group := group_of(annotation):
        field = fields_of(group).get(key)
        return field.annotation if field else Any
    return get_args(kind)[1] if (kind := _open_group(annotation)) else Any


def load_settings(model: type[S], /, *configs: Config, **settings: Any) -> S:
    """Return what a function's `*configs, **settings` say, read as the command line reads `-c` and its flags."""
    return resolve(model, configs, as_overrides(settings))


def as_overrides(settings: Mapping[str, Any]) -> Tree:
    """Return flags or keyword arguments in the order in which they apply, which is a group before its members."""
    return dict(sorted(settings.items()))


@dataclass(frozen=True)
class ConfigFile:
    name: str
    path: Path | None
    """None for a dict."""
    own: Tree
    """As written, without the keys below."""
    bases: list["ConfigFile"]
    overlay: bool
    format: int | None


def merge_all(model: type[BaseModel], trees: Iterable[Mapping[str, Any]]) -> Tree:
    """Return the trees of settings of `model` laid over one another, so that the last one wins."""
    merged: Tree = {}
    for tree in trees:
        merged = merge(merged, tree, model)
    return merged


def compose(model: type[S], trees: Iterable[Mapping[str, Any]], source: object = "") -> S:
    """Return typed settings from the defaults and then each tree in turn. Every command's settings are made here."""
    return validate(model, merge_all(model, trees), source)


def resolve(model: type[S], configs: Sequence[Config] = (), overrides: Mapping[str, Any] | None = None) -> S:
    """Return the settings of a command that has no slots: each config in turn, and then the overrides."""
    files = [read_config(config) for config in configs]
    methods = get_args(model.model_fields["method"].annotation) if "method" in model.model_fields else ()
    # A file that is named for a method, such as efdm.yaml, means that method.
    named = [file.path.stem for file in files if file.path and file.path.stem in methods and not file.overlay]
    trees = [{"method": name} for name in named[:1]] + [with_bases(file, model) for file in files]
    return compose(model, [*trees, overrides or {}], " + ".join(file.name for file in files if file.path))


def with_bases(file: ConfigFile, model: type[BaseModel]) -> Tree:
    """Return a config's own settings laid over those of its bases."""
    bases = merge_all(model, [with_bases(base, model) for base in file.bases])
    with about(file.name):
        return merge(bases, file.own, model)


def shipped_configs(folder: str) -> dict[str, Path]:
    """Return the files of the shipped configs in this folder, by their names."""
    files = sorted((SHIPPED / folder).rglob("*.yaml"))
    return {path.relative_to(SHIPPED / folder).with_suffix("").as_posix(): path for path in files}


def is_file(name: str, beside: Path = Path()) -> bool:
    """Whether a name is that of a file. pathlib alone would raise for an unknown user, or for a very long name."""
    return os.path.isfile(beside / os.path.expanduser(name))  # noqa: PTH111, PTH113


def find_config(name: str | os.PathLike[str], beside: Path = Path()) -> Path:
    """Return a config's file, from its path or from its shipped name such as `pacs/sagnet`."""
    if not isinstance(name, str | os.PathLike):
        raise UserError(f"a config is a shipped name, a path or a dict, not {brief(name)}")
    name = os.fspath(name)
    if is_file(name, beside):
        return beside / os.path.expanduser(name)  # noqa: PTH111
    for folder in (*FOLDERS, "") if name != "kinds" else ():
        if is_file(f"{name}.yaml", SHIPPED / folder):
            return SHIPPED / folder / f"{name}.yaml"
    known = [known for folder in FOLDERS for known in shipped_configs(folder)]
    known += [f"decoder/{known}" for known in shipped_configs("decoder")]
    hint = "".join(f" Did you mean {guess}?" for guess in get_close_matches(name, known, n=1))
    raise UserError(f"config {brief(name)} is no file and no shipped config.{hint}\nChoose from {', '.join(known)}")


def read_config(config: Config) -> ConfigFile:
    """Return a config, with the configs that it names as `base`."""
    if isinstance(config, Mapping):
        return _read(config, (), count())
    return replace(_read(find_config(config), (), count()), name=os.fspath(config))


def _read(config: Path | Mapping[str, Any], children: tuple[Path, ...], read: Iterator[int]) -> ConfigFile:
    path, name = (config, str(config)) if isinstance(config, Path) else (None, "a config given as a dict")
    if path and path.resolve() in children:
        raise UserError(f"{path}: a config cannot be its own base")
    if next(read) > MAX_BASES:
        raise UserError(f"{children[0]}: a config may have {MAX_BASES} bases, counting theirs")
    own = read_yaml(config) if isinstance(config, Path) else dict(config)
    version, named, overlay = (own.pop(key, None) for key in ("format", "base", "overlay"))
    check_format(FORMAT if version is None else version, name)
    try:
        overlay = TypeAdapter(bool).validate_python(overlay or False)
    except ValidationError:
        raise UserError(f"{name}: overlay is true or false, not {brief(overlay)}") from None
    bases = []
    for base in named if isinstance(named, list | tuple) else filter(None, [named]):
        with about(name):
            found = find_config(base, path.parent if path else Path())
        bases.append(replace(_read(found, (*children, path.resolve()) if path else children, read), name=str(base)))
    return ConfigFile(name, path, own, bases, overlay, version and int(version))


def read_yaml(path: Path) -> Tree:
    with path.open("rb") as file:
        content = parse_yaml(file.read(MAX_BYTES + 1), path) or {}
    if not isinstance(content, dict):
        raise UserError(f"{path}: a config is a mapping of `key: value` lines")
    return content


def validate(model: type[S], tree: Mapping[str, Any], source: object = "") -> S:
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        problems = "; ".join(_describe(problem) for problem in error.errors()[:3])
        raise UserError(f"{problems} (with {source})" if source else problems) from None


def _describe(problem: Mapping[str, Any]) -> str:
    setting = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"--{setting} is required"
    if problem["type"] == "value_error":
        return f"{setting}: {problem['ctx']['error']!s:.900}".removeprefix(": ")
    return f"{setting}: {problem['msg'].removeprefix('Input ')}, not {brief(problem['input'])}"
