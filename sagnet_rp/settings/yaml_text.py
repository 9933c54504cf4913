"""YAML read as text, within limits.

Types are left to the settings: YAML's own guesses make `1e-3` text, and the domains `no` and `007` False and 7.
"""

import re
from typing import Any, ClassVar

import yaml

from sagnet_rp.errors import UserError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 50_000
"""Keys and values in one document, where an alias counts as all that it stands for."""


class Unquoted(str):
    """Text written without quotes, so that it may stand for a number or a truth value."""


BLANK = Unquoted()
"""What follows `key:` when nothing does, as where a group's lines are commented out."""


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self.depth = self.values = 0
        self.extents: dict[yaml.Node, tuple[int, int]] = {}  # the values in each finished node, and its height

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        before = self.values
        if self.check_event(yaml.AliasEvent):
            node: Any = super().compose_node(parent, index)
            if node not in self.extents:
                raise yaml.MarkedYAMLError(problem="an alias cannot stand inside its own anchor", problem_mark=mark)
            self._count(*self.extents[node], mark)
            return node
        self._count(1, 1, mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        members = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            members = [value for _, value in node.value]
        self.extents[node] = self.values - before, 1 + max((self.extents[member][1] for member in members), default=0)
        return node

    def _count(self, values: int, height: int, mark: Any) -> None:
        self.values += values
        if self.depth + height > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested deeper than {MAX_DEPTH} levels", problem_mark=mark)
        if self.values > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"over {MAX_VALUES:,} values, counting aliases", problem_mark=mark)

    def construct_text(self, node: Any) -> str:
        text = self.construct_scalar(node)
        return text if node.style else Unquoted(text) or BLANK


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|Null|NULL)$"), [*"~nN"])
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])
_TextLoader.add_constructor("tag:yaml.org,2002:str", _TextLoader.construct_text)


def _check_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="a key is a name, not a list or a mapping", problem_mark=key.start_mark)
        if key.value in seen:
            raise yaml.MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
        seen.add(key.value)


def parse_yaml(text: str | bytes, source: object) -> Any:
    if len(text) > MAX_BYTES:
        raise UserError(f"{source}: over {MAX_BYTES:,} bytes, which is too long for a config")
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{source}{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{source}: not UTF-8 YAML ({str(error).splitlines()[0]})") from None
    except (ValueError, LookupError, AttributeError, TypeError, OverflowError):  # PyYAML's own, as for `!!int x`
        raise UserError(f"{source}: a value does not fit its !!tag, or has a bad escape") from None
