"""Weka's ARFF, dense and sparse. SciPy's reader takes neither sparse rows nor string attributes."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from otree_cli.core.errors import InputError
from otree_cli.io.table import Dialect, Table, column_names, text_columns
from otree_cli.io.text import Block, read_blocks

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_TOKEN = re.compile(rf"""{_QUOTED}|[,{{}}%]|[^\s,{{}}%]+""")
_KINDS = {"numeric", "real", "integer", "string", "date"}


class _Attribute(NamedTuple):
    name: str
    kind: str
    values: tuple[str, ...]


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    lines = _lines(path, dialect.encoding)
    attributes = _header(lines, path)
    names = column_names([attribute.name for attribute in attributes], str(path))
    nominal = frozenset(n for n, a in zip(names, attributes, strict=True) if a.kind in ("{", "string"))
    declared = {name: a.values for name, a in zip(names, attributes, strict=True) if a.values}
    while chunk := list(itertools.islice(lines, 1 + 500_000 // len(names))):
        rows = [_row(tokens, attributes, f"{path}, line {number}") for number, tokens, _ in chunk]
        numbers = np.array([number for number, _, _ in chunk])
        columns = text_columns(names, rows)
        yield chunk[-1][2].table(columns, numbers, nominal=nominal, declared=declared, decimal=".")


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[int, list[str], Block]]:
    """The tokens before any comment, of each line that has some."""
    for block in read_blocks(path, encoding):
        for number, line in enumerate(block.lines(), block.first_line):
            tokens = _TOKEN.findall(line)
            if tokens and tokens[0] != "%":
                yield number, tokens[: tokens.index("%")] if "%" in tokens else tokens, block


def _unquote(token: str) -> str:
    """A question mark keeps its quotes, which make it a value and not a gap."""
    if token in ("'?'", '"?"'):
        return "'?'"
    if len(token) > 1 and token[0] == token[-1] in "'\"":
        return re.sub(r"\\(.)", lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), token[1:-1])
    return token


def _groups(tokens: list[str]) -> list[list[str]]:
    """What stands between the commas."""
    groups: list[list[str]] = [[]]
    for token in tokens:
        if token == ",":
            groups.append([])
        else:
            groups[-1].append(_unquote(token))
    return groups


def _values(tokens: list[str], count: int | None = None) -> list[str]:
    """To Weka, spaces separate values just as commas do. Other programs write values with spaces in them."""
    apart = [_unquote(token) for token in tokens if token != ","]
    if "," not in tokens or (len(apart) == count and tokens.count(",") < count - 1):
        return apart
    return [" ".join(group).strip() for group in _groups(tokens)]


def _header(lines: Iterator[tuple[int, list[str], Block]], path: Path) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for number, tokens, _ in lines:
        keyword = tokens[0].lower()
        if keyword == "@data" and attributes:
            return attributes
        if keyword == "@attribute" and len(tokens) > 2:
            kind = tokens[2].lower().partition("[")[0]
            if kind not in _KINDS and not (kind == "{" and tokens[-1] == "}"):
                raise InputError(f"{path}, line {number}: cannot read the attribute type {tokens[2]!r}.")
            listed = tokens[3:-1] if kind == "{" else []
            values = tuple(dict.fromkeys([*_values(listed), *(_unquote(t) for t in listed if t != ",")]))
            attributes.append(_Attribute(_unquote(tokens[1]), kind, values))
        elif keyword not in ("@relation", "@inputs", "@outputs", "@output"):
            raise InputError(f"{path}, line {number}: expected '@attribute NAME TYPE', and then '@data'.")
    raise InputError(f"{path} has no rows: the line '@data' is missing.")


def _row(tokens: list[str], attributes: list[_Attribute], place: str) -> list[str]:
    if "{" in tokens[1:]:
        raise InputError(f"{place}: rows with weights in braces are not supported. Remove the weights.")
    cells = _sparse_row(tokens, attributes, place) if tokens[0] == "{" else _values(tokens, len(attributes))
    if cells[len(attributes) :] == [""]:
        cells.pop()
    if len(cells) != len(attributes):
        raise InputError(f"{place}: ragged row, with {len(cells)} values for {len(attributes)} attributes.")
    for cell, attribute in zip(cells, attributes, strict=True):
        if attribute.values and cell not in attribute.values and cell not in ("?", ""):
            raise InputError(f"{place}: {cell!r} is not a declared value of attribute {attribute.name!r}.")
    return cells


def _sparse_row(tokens: list[str], attributes: list[_Attribute], place: str) -> list[str]:
    """An attribute that is left out is 0, or has its first declared value."""
    if tokens[-1] != "}":
        raise InputError(f"{place}: the sparse row has no closing brace.")
    cells = [attribute.values[0] if attribute.values else "0" for attribute in attributes]
    for group in filter(None, _groups(tokens[1:-1])):
        if len(group) != 2 or not re.fullmatch(r"[0-9]{1,9}", group[0]) or int(group[0]) >= len(cells):
            raise InputError(f"{place}: expected 'INDEX VALUE' with an index below {len(cells)}.")
        cells[int(group[0])] = group[1]
    return cells
