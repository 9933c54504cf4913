"""YAML configs and dotted overrides, merged into typed settings."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from sagnet_rp.errors import UserError
from sagnet_rp.formats import FORMAT, check_format

S = TypeVar("S", bound=BaseModel)
Tree = dict[str, Any]

_PACKAGE = Path(__file__).resolve().parents[1]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel or checkout


class Unquoted(str):
    """Text written without quotes, so that it may stand for a number or a truth value."""


class _TextLoader(yaml.SafeLoader):
    """Leaves types to the settings: YAML's own guesses make `1e-3` text, and the domains `no` and `007` False and 7."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return node.value if node.style else Unquoted(node.value)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
        super().flatten_mapping(node)


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|Null|NULL|)$"), [*"~nN", ""])
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])
_TextLoader.add_constructor("tag:yaml.org,2002:str", _TextLoader.construct_text)


def parse_yaml(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{source}{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{source}: not UTF-8 YAML ({str(error).splitlines()[0]})") from None


def shipped_configs() -> list[str]:
    return sorted(path.relative_to(SHIPPED).with_suffix("").as_posix() for path in SHIPPED.rglob("*.yaml"))


def find_config(name: str, beside: Path = Path()) -> Path:
    """A config by its path, or by its shipped name such as `pacs/sagnet`."""
    for path in (beside / Path(name).expanduser(), SHIPPED / f"{name}.yaml"):
        if path.is_file():
            return path
    raise UserError(f"config {name!r} is no file and no shipped config; choose from {', '.join(shipped_configs())}")


def read_config(path: Path, children: tuple[Path, ...] = ()) -> tuple[Tree, bool]:
    """A config laid over those it names as `base`, and whether it calls itself an `overlay`."""
    if path.resolve() in children:
        raise UserError(f"{path}: a config cannot be its own base")
    own = parse_yaml(path.read_bytes(), path) or {}
    if not isinstance(own, dict):
        raise UserError(f"{path}: a config is a mapping of `key: value` lines")
    check_format(own.pop("format", FORMAT), path)
    bases, overlay = own.pop("base", None) or [], str(own.pop("overlay", "")).lower() == "true"
    tree: Tree = {}
    for base in [bases] if isinstance(bases, str) else bases:
        tree = merge(tree, read_config(find_config(base, path.parent), (*children, path.resolve()))[0])
    tree.pop("method", None)  # a config is named for itself, not for its base
    return merge(tree, own), overlay


def merge(tree: Any, changes: Mapping[str, Any]) -> Tree:
    """`changes` laid over `tree`. Keys may be dotted, and a group that was a preset's name keeps that preset."""
    merged = dict(tree) if isinstance(tree, dict) else {"preset": tree} if tree and tree != "none" else {}
    for dotted, value in changes.items():
        key, _, rest = str(dotted).partition(".")
        if rest:
            value = {rest: value}
        merged[key] = merge(merged.get(key), value) if isinstance(value, dict) else value
    return merged


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    """The leaves of a tree under their dotted names."""
    leaves: Tree = {}
    for key, value in tree.items():
        leaves |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return leaves


def resolve(model: type[S], configs: Sequence[str] = (), overrides: Mapping[str, Any] | None = None) -> S:
    """Defaults, then each config in turn, then the overrides. The first config that is no overlay names the method."""
    tree: Tree = {}
    for name in configs:
        path = find_config(name)
        changes, overlay = read_config(path)
        if "method" in model.model_fields and not overlay:
            tree.setdefault("method", path.stem)
        tree = merge(tree, changes)
    return validate(model, merge(tree, overrides or {}), " + ".join(configs))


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
        return f"{setting}: {problem['ctx']['error']}".removeprefix(": ")
    return f"{setting}: {problem['msg'].removeprefix('Input ')}, not {problem['input']!r}"
