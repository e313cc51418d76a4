"""Weka's ARFF, dense and sparse. SciPy's reader takes neither sparse rows nor string attributes."""

import itertools
import math
import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from otree_cli.core.arrays import SparseRows
from otree_cli.core.errors import InputError
from otree_cli.core.limits import LARGEST_NUMBER
from otree_cli.io.columns import column_names, text_columns
from otree_cli.io.spelling import fold
from otree_cli.io.table import Dialect, Table
from otree_cli.io.text import Block, read_blocks

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_TOKEN = re.compile(rf"""{_QUOTED}|[,{{}}%]|[^\s,{{}}%]+""")
_NUMERIC = {"numeric", "real", "integer"}
_KINDS = {*_NUMERIC, "string", "date"}


class _Attribute(NamedTuple):
    name: str
    kind: str
    values: tuple[str, ...]


def read(path: Path, dialect: Dialect, apart: Sequence[str] = ()) -> Iterator[Table]:
    """Read the rows. If they are sparse numbers, all columns but those kept `apart` are sparse features."""
    lines = _lines(path, dialect.encoding)
    attributes = _header(lines, path)[1]
    names = column_names([attribute.name for attribute in attributes], str(path))
    nominal = frozenset(n for n, a in zip(names, attributes, strict=True) if a.kind in ("{", "string"))
    declared = {name: a.values for name, a in zip(names, attributes, strict=True) if a.values}
    first = list(itertools.islice(lines, 1))
    lines = itertools.chain(first, lines)
    folded = set(map(fold, apart))
    kept = {place: name for place, name in enumerate(names) if fold(name) in folded}
    others = (attribute for place, attribute in enumerate(attributes) if place not in kept)
    is_sparse = 0 < len(kept) == len(folded) and bool(first) and first[0][1][0] == "{"
    is_sparse = is_sparse and all(other.kind in _NUMERIC or other.values == ("0", "1") for other in others)
    blank = [attribute.values[0] if attribute.values else "0" for attribute in attributes]
    while chunk := list(itertools.islice(lines, 1 + 500_000 // len(names))):
        places = [f"{path}, line {number}" for number, _, _ in chunk]
        rows = [_row(tokens, attributes, place) for (_, tokens, _), place in zip(chunk, places, strict=True)]
        numbers = np.array([number for number, _, _ in chunk])
        features = _features(rows, kept, places) if is_sparse else None
        shown = kept if is_sparse else dict(enumerate(names))
        cells = [[row.get(place, blank[place]) for place in shown] for row in rows]
        columns = text_columns(list(shown.values()), cells)
        block = chunk[-1][2]
        yield block.table(columns, numbers, nominal=nominal, declared=declared, decimal=".", sparse=features)


def attribute_names(path: Path, encoding: str | None) -> list[str]:
    return [attribute.name for attribute in _header(_lines(path, encoding), path)[1]]


def meka_labels(path: Path, encoding: str | None) -> list[str]:
    """The names of the labels: the first six attributes for `@relation 'name: -C 6'`, the last for -6."""
    relation, attributes = _header(_lines(path, encoding), path)
    found = re.search(r":(?:.*\s)?-[Cc]\s+(-?\d{1,9})\b", relation)
    count = int(found[1]) if found else 0
    if abs(count) >= len(attributes):
        raise InputError(f"{path}: its header has -C {count}, and it has {len(attributes)} attributes.")
    return [attribute.name for attribute in (attributes[count:] if count < 0 else attributes[:count])]


def _features(rows: list[dict[int, str]], kept: Container[int], places: list[str]) -> SparseRows:
    indptr = [0]
    indices = []
    values = []
    for row, place in zip(rows, places, strict=True):
        for index in sorted(index for index in row if index not in kept):
            try:
                value = float(row[index])
            except ValueError:
                value = math.nan
            if not abs(value) <= LARGEST_NUMBER:
                raise InputError(f"{place}: a sparse feature must be a number, not {row[index]!r}.")
            if value:
                indices.append(index)
                values.append(value)
        indptr.append(len(indices))
    return SparseRows(np.array(indptr), np.array(indices, np.uint32), np.array(values, np.float64))


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[int, list[str], Block]]:
    """Each line's number, its tokens before any comment, and its block. Lines with no tokens are skipped."""
    for block in read_blocks(path, encoding):
        for number, line in enumerate(block.lines(), block.first_line):
            tokens = _TOKEN.findall(line)
            if tokens and tokens[0] != "%":
                yield number, tokens[: tokens.index("%")] if "%" in tokens else tokens, block


def _unquote(token: str) -> str:
    """Remove quotes and escapes. A question mark keeps its quotes, which make it a value and not a gap."""
    if token in ("'?'", '"?"'):
        return "'?'"
    if len(token) > 1 and token[0] == token[-1] in "'\"":
        return re.sub(r"\\(.)", lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), token[1:-1])
    return token


def _split_at_commas(tokens: list[str]) -> list[list[str]]:
    """Split the tokens at commas, and unquote them."""
    groups: list[list[str]] = [[]]
    for token in tokens:
        if token == ",":
            groups.append([])
        else:
            groups[-1].append(_unquote(token))
    return groups


def _values(tokens: list[str], count: int | None = None) -> list[str]:
    """The values in a list. Weka separates them by spaces too, and other programs put spaces inside them."""
    words = [_unquote(token) for token in tokens if token != ","]
    if "," not in tokens or (len(words) == count and tokens.count(",") < count - 1):
        return words
    return [" ".join(group).strip() for group in _split_at_commas(tokens)]


def _header(lines: Iterator[tuple[int, list[str], Block]], path: Path) -> tuple[str, list[_Attribute]]:
    """The relation's name, and the attributes."""
    relation = ""
    attributes: list[_Attribute] = []
    for number, tokens, _ in lines:
        keyword = tokens[0].lower()
        if keyword == "@data" and attributes:
            return relation, attributes
        if keyword == "@attribute" and len(tokens) > 2:
            kind = tokens[2].lower().partition("[")[0]
            if kind not in _KINDS and not (kind == "{" and tokens[-1] == "}"):
                raise InputError(f"{path}, line {number}: cannot read the attribute type {tokens[2]!r}.")
            listed = tokens[3:-1] if kind == "{" else []
            values = tuple(dict.fromkeys([*_values(listed), *(_unquote(t) for t in listed if t != ",")]))
            attributes.append(_Attribute(_unquote(tokens[1]), kind, values))
        elif keyword == "@relation":
            relation = " ".join(map(_unquote, tokens[1:]))
        elif keyword not in ("@inputs", "@outputs", "@output"):
            raise InputError(f"{path}, line {number}: expected '@attribute NAME TYPE', and then '@data'.")
    raise InputError(f"{path} has no rows: the line '@data' is missing.")


def _row(tokens: list[str], attributes: list[_Attribute], place: str) -> dict[int, str]:
    """The cells by position. An attribute that a sparse row leaves out is 0, or its first declared value."""
    if "{" in tokens[1:]:
        raise InputError(f"{place}: rows with weights in braces are not supported. Remove the weights.")
    read_cells = _sparse_row if tokens[0] == "{" else _dense_row
    cells = read_cells(tokens, len(attributes), place)
    for position, cell in cells.items():
        attribute = attributes[position]
        if attribute.values and cell not in attribute.values and cell not in ("?", ""):
            raise InputError(f"{place}: {cell!r} is not a declared value of attribute {attribute.name!r}.")
    return cells


def _dense_row(tokens: list[str], count: int, place: str) -> dict[int, str]:
    cells = _values(tokens, count)
    if cells[count:] == [""]:
        cells.pop()
    if len(cells) != count:
        raise InputError(f"{place}: ragged row, with {len(cells)} values for {count} attributes.")
    return dict(enumerate(cells))


def _sparse_row(tokens: list[str], count: int, place: str) -> dict[int, str]:
    if tokens[-1] != "}":
        raise InputError(f"{place}: the sparse row has no closing brace.")
    cells = {}
    for group in filter(None, _split_at_commas(tokens[1:-1])):
        if len(group) != 2 or not re.fullmatch(r"[0-9]{1,9}", group[0]) or int(group[0]) >= count:
            raise InputError(f"{place}: expected 'INDEX VALUE' with an index below {count}.")
        cells[int(group[0])] = group[1]
    return cells
