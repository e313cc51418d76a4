"""Columns that pyarrow has parsed, as NumPy arrays."""

import datetime

import numpy as np
import pyarrow
from pyarrow import types

from otree_cli.core.arrays import TEXT, Array


def arrow_cells(column: pyarrow.Array) -> Array:
    """Numbers or text. pyarrow's own `to_numpy` would import pandas, which doubles a short command's time."""
    if types.is_floating(column.type) or (types.is_integer(column.type) and not column.null_count):
        present, data = column.buffers()
        rows = slice(column.offset, column.offset + len(column))
        numbers = np.frombuffer(data, column.type.to_pandas_dtype(), rows.stop)[rows].copy()
        if column.null_count:
            numbers[np.unpackbits(np.frombuffer(present, np.uint8), bitorder="little")[rows] == 0] = np.nan
        return numbers
    if types.is_string(column.type) and not column.null_count:
        return np.strings.strip(np.array(column.to_pylist(), TEXT))
    cells = column.to_pylist()
    if types.is_duration(column.type) or types.is_decimal(column.type):
        number = float if types.is_decimal(column.type) else datetime.timedelta.total_seconds
        return np.array([np.nan if cell is None else number(cell) for cell in cells])
    texts = (cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell for cell in cells)
    return np.array(["" if text is None else str(text).strip() for text in texts], TEXT)
