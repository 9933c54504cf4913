"""Configs and dotted overrides, merged into typed settings."""

import os
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import count
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from sagnet_rp.errors import UserError, about, brief
from sagnet_rp.formats import FORMAT, check_format
from sagnet_rp.settings.merging import Tree, flatten, merge
from sagnet_rp.settings.yaml_text import MAX_BYTES, Unquoted, parse_yaml

__all__ = ["Tree", "Unquoted", "flatten", "merge", "parse_yaml"]

S = TypeVar("S", bound=BaseModel)
Config = str | os.PathLike[str] | Mapping[str, Any]
"""A shipped name, a YAML file, or what such a file would hold."""

MAX_BASES = 64
_PACKAGE = Path(__file__).resolve().parents[1]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel or checkout


def load_settings(model: type[S], /, *configs: Config, **settings: Any) -> S:
    """What a function's `*configs, **settings` say, read as the command line reads `-c` and its flags."""
    return resolve(model, configs, as_overrides(settings))


def as_overrides(settings: Mapping[str, Any]) -> Tree:
    """Flags or keyword arguments in the order in which they apply: a group before its members."""
    return dict(sorted(settings.items()))


def resolve(model: type[S], configs: Sequence[Config] = (), overrides: Mapping[str, Any] | None = None) -> S:
    """Defaults, then each config in turn, then the overrides. The first file that is no overlay names the method."""
    tree: Tree = {}
    names = []
    for config in configs:
        found = config if isinstance(config, Mapping) else find_config(config)
        changes, overlay = read_config(found, model)
        if isinstance(found, Path):
            names.append(str(config))
            if not overlay and _names_method(found, model):
                tree.setdefault("method", found.stem)
        tree = merge(tree, changes, model)
    return validate(model, merge(tree, overrides or {}, model), " + ".join(names))


def shipped_configs() -> list[str]:
    return sorted(path.relative_to(SHIPPED).with_suffix("").as_posix() for path in SHIPPED.rglob("*.yaml"))


def find_config(name: str | os.PathLike[str], beside: Path = Path()) -> Path:
    """A config by its path, or by its shipped name such as `pacs/sagnet`. Those in `methods/` need no folder."""
    if not isinstance(name, str | os.PathLike):
        raise UserError(f"a config is a shipped name, a path or a dict, not {brief(name)}")
    name = os.fspath(name)
    own = beside / os.path.expanduser(name)  # noqa: PTH111 (pathlib raises for an unknown user)
    for path in (own, SHIPPED / f"{name}.yaml", SHIPPED / "methods" / f"{name}.yaml"):
        if os.path.isfile(path):  # noqa: PTH113 (and for a name that is too long)
            return path
    shipped = [known.removeprefix("methods/") for known in shipped_configs()]
    hint = "".join(f" Did you mean {guess}?" for guess in get_close_matches(name, shipped, n=1))
    raise UserError(f"config {brief(name)} is no file and no shipped config.{hint}\nChoose from {', '.join(shipped)}")


def read_config(config: Path | Mapping[str, Any], model: type[BaseModel] | None = None) -> tuple[Tree, bool]:
    """A config laid over those it names as `base`, and whether it calls itself an `overlay`."""
    return _read(config, model, (), count())


def _read(
    config: Path | Mapping[str, Any], model: type[BaseModel] | None, children: tuple[Path, ...], read: Iterator[int]
) -> tuple[Tree, bool]:
    if isinstance(config, Path):
        if config.resolve() in children:
            raise UserError(f"{config}: a config cannot be its own base")
        own, source, folder, children = _read_file(config), str(config), config.parent, (*children, config.resolve())
    else:
        own, source, folder = dict(config), "a config given as a dict", Path()
    if next(read) > MAX_BASES:
        raise UserError(f"{children[0]}: a config may have {MAX_BASES} bases, counting theirs")
    check_format(own.pop("format", FORMAT), source)
    bases, overlay = own.pop("base", None) or [], own.pop("overlay", None) or False
    try:
        overlay = TypeAdapter(bool).validate_python(overlay)
    except ValidationError:
        raise UserError(f"{source}: overlay is true or false, not {brief(overlay)}") from None
    tree: Tree = {}
    for base in bases if isinstance(bases, list | tuple) else [bases]:
        with about(source):
            path = find_config(base, folder)
        tree = merge(tree, _read(path, model, children, read)[0], model)
    if model is None or _names_method(config, model):
        tree.pop("method", None)  # a config is named for itself, not for its base
    with about(source):
        return merge(tree, own, model), overlay


def _names_method(config: Path | Mapping[str, Any], model: type[BaseModel]) -> bool:
    """A run's method is any text. Where it is one of a few, as in `stylize`, only a file called so chooses it."""
    field = model.model_fields.get("method")
    if field is None or not isinstance(config, Path):
        return False
    return get_origin(field.annotation) is not Literal or config.stem in get_args(field.annotation)


def _read_file(path: Path) -> Tree:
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
