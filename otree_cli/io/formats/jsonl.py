"""JSON Lines: one object a line. Nested values become columns such as `user.age`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from otree_cli.core.arrays import Array
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_COLUMNS, MAX_NESTING, check_limit
from otree_cli.io.columns import TypedNumber, tidy_name, typed_columns
from otree_cli.io.lists import spell_cell
from otree_cli.io.nested import Words, flatten
from otree_cli.io.spelling import encodable
from otree_cli.io.table import Dialect, FormatFacts, Table
from otree_cli.io.text import read_blocks, without_fences

_FIRST_ITEM = re.compile(r"\.0(?=\.|$)")
_FACTS = FormatFacts(open_ended=True)


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    names: dict[str, str] = {}
    for block in read_blocks(path, dialect.encoding):
        lines = {
            n: line for n, line in enumerate(without_fences(block.lines()), block.first_line) if line.strip()
        }
        records = {n: _record(line, f"{path}, line {n}") for n, line in lines.items()}
        for record in records.values():
            names |= record
        check_limit(str(path), len(names), MAX_COLUMNS, "columns")
        if records:
            rows = [[record.get(name, "") for name in names] for record in records.values()]
            columns, typed = typed_columns(list(names), rows)
            for name in _empty_vectors(columns):
                del columns[name]
            yield block.table(columns, np.array(list(records)), typed=typed, facts=_FACTS)


def _empty_vectors(columns: dict[str, Array]) -> list[str]:
    """The columns such as `vector`, beside `vector.0`, that only empty lists and nulls have made."""
    lists = {name[: first.start()] for name in columns for first in _FIRST_ITEM.finditer(name)}
    return [name for name in lists & columns.keys() if (columns[name] == "").all()]


def _record(line: str, place: str) -> dict[str, str]:
    try:
        value = json.loads(line, parse_int=TypedNumber, parse_float=TypedNumber, parse_constant=str)
        if isinstance(value, dict):
            return {tidy_name(encodable(name)): _spell(cell) for name, cell in flatten(value.items())}
    except json.JSONDecodeError as error:
        cause = f"not JSON Lines, which has one whole object a line ({error.msg})"
        raise InputError(f"{place}: {cause}.") from None
    except (RecursionError, InputError):
        raise InputError(f"{place}: the JSON is nested past the limit of {MAX_NESTING} levels.") from None
    raise InputError(f"{place}: not JSON Lines, which has one object a line, in braces.")


def _spell(value: str | bool | Words | None) -> str:
    if isinstance(value, Words):
        return str(spell_cell(value)) if value else ""
    if isinstance(value, bool):
        return json.dumps(value)
    return "" if value is None else encodable(value)
