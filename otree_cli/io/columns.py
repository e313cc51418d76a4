"""Make a table's names and columns of the header and the rows that a reader has split into cells."""

from collections.abc import Sequence

import numpy as np

from otree_cli.core.arrays import TEXT, Array, Bools
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_COLUMNS, check_limit
from otree_cli.io.spelling import tidy, unescape_formula
from otree_cli.io.table import UNNAMED


class TypedNumber(str):
    """The spelling of a cell that its file types as a number."""


def typed_columns(names: list[str], rows: list[list[str]]) -> tuple[dict[str, Array], dict[str, Bools]]:
    """Columns of text, and `Table.typed` for them."""
    masks = (np.array([type(cell) is TypedNumber for cell in column]) for column in zip(*rows, strict=True))
    typed = {name: mask for name, mask in zip(names, masks, strict=True) if mask.any()}
    return text_columns(names, rows), typed


class TidiedName(str):
    """A column's name that differs from its header, which a database may have kept `as_typed`."""

    as_typed: str


def tidy_name(header: str) -> str:
    name = unescape_formula(tidy(header))
    if name == header:
        return name
    tidied = TidiedName(name)
    tidied.as_typed = header
    return tidied


def column_names(header: Sequence[str], place: str) -> list[str]:
    """Tidy a header, and refuse one that names a column twice."""
    check_limit(place, len(header), MAX_COLUMNS, "columns", "Use a sparse format such as svmlight.")
    names = [tidy_name(cell) or f"{UNNAMED}{number}" for number, cell in enumerate(header)]
    if len(set(names)) < len(names):
        twice = next(name for number, name in enumerate(names) if name in names[:number])
        raise InputError(f"{place}: the header names two columns {twice!r}. Rename one.")
    return names


def text_columns(names: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[str, Array]:
    cells = zip(*rows, strict=True)
    return {name: np.strings.strip(np.array(column, TEXT)) for name, column in zip(names, cells, strict=True)}
