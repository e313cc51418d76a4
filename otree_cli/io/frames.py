"""Turn a pandas DataFrame into a table, and single-precision columns into doubles."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np

from otree_cli.core.errors import InputError
from otree_cli.io.coding import Coded
from otree_cli.io.columns import column_names
from otree_cli.io.lists import spell_cell
from otree_cli.io.nested import LISTS, is_gap, is_word_list
from otree_cli.io.spelling import WHOLE_FLOATS
from otree_cli.io.table import IN_ROWS, Table

if TYPE_CHECKING:
    from pandas import DataFrame


def from_frame(frame: "DataFrame", source: str = "the DataFrame") -> Table:
    """View a pandas DataFrame as a table. Its rows are named by position, from 0."""
    from pandas.api.types import infer_dtype

    columns = {}
    nominal = set()
    typed = {}
    coded = {}
    names = column_names([str(name) for name in frame.columns], source)
    for name, (_, series) in zip(names, frame.items(), strict=True):
        kind = series.dtype.kind
        if kind in "iu" and not series.hasnans:
            columns[name] = np.asarray(series, np.dtype(f"{kind}8"))
        elif kind == "f" or (kind in "iu" and (series.dropna().abs() < WHOLE_FLOATS).all()):
            single = kind == "f" and series.dtype.itemsize == 4
            columns[name] = series.to_numpy(np.float32 if single else np.float64, na_value=np.nan)
        elif kind == "m":
            columns[name] = series.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        else:
            holds_lists = kind == "O" and infer_dtype(series).startswith(("mixed", "unknown"))
            if holds_lists and any(isinstance(cell, Mapping) for cell in series):
                raise InputError(
                    f"{source}: {name!r} holds mappings. Flatten them with pandas.json_normalize."
                )
            codes, values = (series.astype(object).map(spell_cell) if holds_lists else series).factorize()
            if kind == "O" and any(numbers := [isinstance(value, float | Decimal) for value in values]):
                typed[name] = np.array([*numbers, False])[codes]
            blank = [""] if (codes < 0).any() else []
            codes = np.where(codes < 0, len(values), codes)
            coded[name] = Coded.of_values(
                [*map(str, values.tolist() if kind == "O" else values), *blank], codes
            )
            columns[name] = coded[name].cells
            if series.dtype.name == "category" or (holds_lists and any(map(_is_other_list, series))):
                nominal.add(name)
    table = Table(
        source, columns, np.arange(len(frame)), IN_ROWS, frozenset(nominal), typed=typed, coded=coded
    )
    return with_doubles(table)


def _is_other_list(cell: object) -> bool:
    """Whether a cell is a list of numbers or of objects, which must not be taken for a set of words."""
    return isinstance(cell, LISTS) and not is_word_list(cell) and not all(map(is_gap, cell))


def with_doubles(table: Table) -> Table:
    """Widen float32 columns by their shortest spelling, as a CSV would: 0.1 stays 0.1, not 0.10000000149."""
    singles = {name: cells for name, cells in table.columns.items() if cells.dtype == np.float32}
    if not singles:
        return table
    import pyarrow

    doubles = {}
    for name, cells in singles.items():
        buffers = [None, pyarrow.py_buffer(np.ascontiguousarray(cells))]
        texts = pyarrow.Array.from_buffers(pyarrow.float32(), len(cells), buffers).cast(pyarrow.string())
        doubles[name] = np.frombuffer(texts.cast(pyarrow.float64()).buffers()[1], np.float64, len(cells))
    return replace(table, columns=table.columns | doubles, singles=frozenset(singles))
