"""Lists in a table. A list of words is one cell of JSON text, such as `["red", "sale"]`.

The cell keeps the list's order, since a policy may have features such as `tags.0`.
"""

import ast
import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from otree_cli.core.arrays import TEXT
from otree_cli.io.nested import LISTS, SETS, Cells, Words, is_gap
from otree_cli.io.spelling import encodable, fold, fold_name
from otree_cli.io.table import Table

_ITEM_NAME = re.compile(r"(.+)\.(\d{1,9})(#\d+)?", re.ASCII)
_LEAST_LISTS = 0.01
"""A column holds lists if this share of its distinct cells do, so that free text may have a stray one."""


def spell_cell(value: object) -> object:
    """A list as JSON text, with "" for a missing item. Any other value is returned as it is."""
    if not isinstance(value, LISTS + SETS):
        return value
    listed = value.listed if isinstance(value, Words) else value
    items = ["" if is_gap(item) else str(item) for item in listed]
    return encodable(json.dumps(sorted(items) if isinstance(value, SETS) else items, ensure_ascii=False))


def parse_words(cell: str, *, numbers: bool = False) -> Words | None:
    """The list of words that a cell spells, or None if it spells none. `numbers` count as words too."""
    if cell.startswith("[") and cell.endswith("]"):
        with contextlib.suppress(ValueError, RecursionError, SyntaxError, TypeError, MemoryError):
            spelled = str if numbers else None
            is_python = cell.startswith("['")  # As pandas writes a list.
            items = (
                ast.literal_eval(cell)
                if is_python
                else json.loads(cell, parse_float=spelled, parse_int=spelled)
            )
            if all(item is None or type(item) is str for item in items):
                return Words(item and encodable(item) for item in items)
    return None


def holds_lists(table: Table, name: str) -> bool:
    """Whether a column holds lists of words. Its other cells may be single words."""
    if table.columns[name].dtype != TEXT:
        return False
    spellings = table.distinct(name)[0]
    bracketed = [cell for cell in spellings if cell.startswith("[")]
    needed = int(_LEAST_LISTS * len(spellings))
    lists = filter(None, map(parse_words, bracketed))
    return any(count >= needed for count, _ in enumerate(lists))


def with_list_column(table: Table, name: str) -> Table:
    """Join the columns `NAME.0`, `NAME.1` and so on, which nested formats make of a vector, into one."""
    pattern = rf"{re.escape(fold(name))}\.\d+"
    items = [column for column in table.columns if re.fullmatch(pattern, fold(column))]
    if not items:
        return table
    rows = zip(*(table.text(column).tolist() for column in items), strict=True)
    lists = np.array([spell_cell(list(filter(None, row))) for row in rows], TEXT)
    whole = table.find(name)
    columns = {column: cells for column, cells in table.columns.items() if column not in items}
    columns[whole or name] = np.where(table.text(whole) == "", lists, table.text(whole)) if whole else lists
    typed = {column: cells for column, cells in table.typed.items() if column not in items}
    return replace(table, columns=columns, typed=typed)


class ListItems:
    """Those of a policy's features, such as `tags.0`, that name a position in a list.

    A list in a cell gives no such features by itself, so they are filled in for a policy that has them.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.by_list: dict[str, dict[str, int]] = defaultdict(dict)
        """For each list's folded name, its items' names and positions."""
        for name in names:
            if match := _ITEM_NAME.fullmatch(name):
                self.by_list[fold_name(match[1] + (match[3] or ""))][name] = int(match[2])

    def add_to_cells(self, cells: Cells) -> Cells:
        items: Cells = {}
        for name, value in cells.items() if self.by_list else ():
            if type(value) is Words:
                positions = self.by_list.get(fold_name(name), {})
                items |= {item: word for item, place in positions.items() if (word := _item(value, place))}
        return cells | items if items else cells

    def add_to_table(self, table: Table) -> Table:
        columns = {}
        for name in filter(None, map(table.find, self.by_list)):
            spellings, codes = table.distinct(name)
            lists = [parse_words(cell, numbers=True) for cell in spellings]
            if any(spellings) and all(words is None for words in lists):
                continue
            for item, place in self.by_list[fold_name(name)].items():
                cells = np.array([_item(words, place) for words in lists], TEXT)[codes]
                header = table.find(item)
                if header is None:
                    columns[item] = cells
                elif (is_word := cells != "").any():
                    columns[header] = np.where(is_word, cells, table.text(header))
        return replace(table, columns=table.columns | columns) if columns else table


def _item(words: Words | None, place: int) -> str:
    return words.listed[place] if words is not None and place < len(words.listed) else ""
