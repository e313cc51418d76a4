"""Which actions each row allows."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Ints
from otree_cli.io.spelling import encodable, match_labels, sorted_labels, tidy, unescape_formula
from otree_cli.io.table import GAPS, Table

_ITEM = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^,\s"'][^,]*)""")
_ESCAPE = re.compile(r"((?:\\u[0-9a-fA-F]{4})+)|\\(.)")


@dataclass(frozen=True)
class ActionLists:
    """The distinct lists of names, and each row's position among them. None allows every action."""

    lists: Sequence[tuple[str, ...] | None]
    codes: Ints

    def unknown(self, actions: Sequence[str]) -> list[str]:
        """The listed names that are not among the `actions`."""
        return unknown_labels(sorted_labels(set().union(*filter(None, self.lists))), actions)

    def allowed(self, actions: Sequence[str], known: int | None = None) -> Bools | None:
        """A mask of rows by actions, or None with no lists. A row with no list allows the first `known`."""
        if not any(names is not None for names in self.lists):
            return None
        listed = list(set().union(*filter(None, self.lists)))
        positions = dict(zip(listed, match_labels(listed, actions), strict=True))
        masks = np.zeros((len(self.lists), len(actions) + 1), bool)  # The last column takes other names.
        for mask, names in zip(masks, self.lists, strict=True):
            mask[slice(known) if names is None else [positions[name] for name in names]] = True
        return masks[:, :-1][self.codes]


def read_lists(table: Table, column: str | None, actions: Collection[str]) -> ActionLists:
    """Each row's allowed actions. In the multi-line formats, they are named by their positions."""
    if table.actions is not None:
        counts, places = np.unique(table.actions.counts, return_inverse=True)
        return ActionLists([tuple(map(str, range(count))) for count in counts], places)
    if column is None or column not in table.columns:
        return ActionLists([None], np.zeros(len(table), np.intp))
    spellings, codes = table.distinct(column)
    lists = [split_actions(text, actions) for text in spellings]
    # To Vowpal Wabbit, no list means no limit.
    return ActionLists([names if names or table.sparse is None else None for names in lists], codes)


def split_actions(cell: str, actions: Collection[str]) -> tuple[str, ...]:
    """The actions that a cell lists, as `a|b` or in brackets, as JSON and Python write a list."""
    names = cell.split("|")
    if cell.startswith("[") and cell.endswith("]") and not any(tidy(name) in actions for name in names):
        gaps = set(GAPS).difference(actions)  # Only an item with no quotes can be one.
        items = (item for item in _ITEM.findall(cell[1:-1]) if item[2].strip() not in gaps)
        names = [_ESCAPE.sub(_unescaped, "".join(item)) for item in items]
    return tuple(sorted({tidy(unescape_formula(name)) for name in names} - {""}))


def _unescaped(escape: re.Match[str]) -> str:
    return encodable(json.loads(f'"{escape[1]}"')) if escape[1] else escape[2]


def unknown_labels(names: Iterable[str], known: Sequence[str]) -> list[str]:
    distinct = list(dict.fromkeys(names))
    return [name for name, place in zip(distinct, match_labels(distinct, known), strict=True) if place < 0]
