"""Read YAML strictly, and remember which line each value came from."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_CONFIG_ALIASES, MAX_CONFIG_BYTES, MAX_CONFIG_VALUES, check_limit
from otree_cli.io.text import read_blocks, without_fences

Location = tuple[str | int, ...]
_SCALARS = {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "null": r"~|null|Null|NULL|",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    """Reads plain scalars much as YAML 1.2 does: `1e-3` is a number, and `no`, `007` and dates are text."""

    yaml_implicit_resolvers = {}  # noqa: RUF012


for _kind, _pattern in _SCALARS.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"(?:{_pattern})$"), None)


@dataclass(frozen=True)
class Document:
    """Values from a file, or with no `source`, from the command line."""

    content: Any
    source: str = ""
    lines: dict[Location, int] = field(default_factory=dict)

    def error(self, location: Location, message: str) -> InputError:
        """An error that names the line of the value, or of the nearest one around it."""
        if not self.source:
            return InputError(message)
        known = (location[:length] for length in range(len(location), 0, -1))
        line = next((f", line {self.lines[key]}" for key in known if key in self.lines), "")
        return InputError(f"{self.source}{line}: {message}")


def read_yaml(path: Path) -> Document:
    text = ""
    for block in read_blocks(path):
        text += block.data.decode()
        check_limit(str(path), len(text), MAX_CONFIG_BYTES, "bytes of YAML")
    lines = without_fences(text.replace("\xa0", " ").split("\n"))
    return parse_yaml("\n".join(lines), str(path))


def parse_yaml(text: str, source: str) -> Document:
    try:
        _check_size(text, source)
        lines: dict[Location, int] = {}
        if node := yaml.compose(text, _Loader):
            _record_lines(node, (), lines, source)
        return Document(yaml.load(text, _Loader), source, lines)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, LookupError) as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}.") from None


def _check_size(text: str, source: str) -> None:
    depth = 0
    aliases = 0
    for count, event in enumerate(yaml.parse(text, _Loader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        check_limit(source, aliases, MAX_CONFIG_ALIASES, "YAML aliases")
        check_limit(source, depth, 20, "levels of nesting")
        check_limit(source, count, MAX_CONFIG_VALUES, "values")


def _record_lines(node: yaml.Node, location: Location, lines: dict[Location, int], source: str) -> None:
    check_limit(source, len(lines), MAX_CONFIG_VALUES, "values, once aliases are expanded,")
    check_limit(source, len(location), 20, "levels of nesting, once aliases are expanded,")
    if isinstance(node, yaml.ScalarNode):
        return
    for number, child in enumerate(node.value):
        key = child[0] if isinstance(node, yaml.MappingNode) else None
        value = child if key is None else child[1]
        place = (*location, number if key is None else str(key.value))
        line = (key or value).start_mark.line + 1
        if place in lines:
            message = f"the key {place[-1]!r} is repeated from line {lines[place]}."
            raise InputError(f"{source}, line {line}: {message}")
        lines[place] = line
        _record_lines(value, place, lines, source)
