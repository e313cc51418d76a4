"""pyarrow's columns as NumPy arrays, and the Parquet files that hold them.

Nested values are named as in JSON Lines.
"""

import datetime
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from json import JSONDecodeError
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow
from pyarrow import types

from otree_cli.core.arrays import TEXT, Array
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_COLUMNS, check_limit
from otree_cli.io.archives import open_bytes
from otree_cli.io.columns import column_names
from otree_cli.io.lists import spell_cell
from otree_cli.io.nested import Pairs, flatten
from otree_cli.io.table import IN_ROWS, PANDAS_INDEX, Dialect, Table

_CHUNK_CELLS = 500_000
_OPTIONS = {"buffer_size": 2**16, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
"""In nanoseconds, the timestamps of Spark and Hive would wrap around after the year 2262."""
_OPEN_ENDED = replace(IN_ROWS, open_ended=True)
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    """Read a Parquet file, or a folder of its parts."""
    return _read_folder(path) if path.is_dir() else _read_file(path)


def _read_folder(folder: Path) -> Iterator[Table]:
    """Read the parts in turn. A subfolder such as `arm=mail` gives its rows that column.

    pyarrow's data sets would keep only the first part's columns, and read `arm=007` as 7.
    """
    done = 0
    for path in sorted(folder.rglob("*.parquet")):
        steps = path.relative_to(folder).parts
        if path.is_dir() or any(step.startswith(("_", ".")) and "=" not in step for step in steps):
            continue
        keys = [tuple(map(unquote, step.split("=", 1))) for step in steps[:-1] if "=" in step]
        for chunk in _read_file(path):
            named = {name: np.full(len(chunk), "" if cell == _NO_KEY else cell, TEXT) for name, cell in keys}
            columns = chunk.columns | named
            yield replace(chunk, columns=columns, position=done + chunk.position, facts=_OPEN_ENDED)
        done += path.stat().st_size


def _read_file(path: Path) -> Iterator[Table]:
    from pyarrow.parquet import ParquetFile

    done = 0
    try:
        with open_bytes(path) as data, ParquetFile(data.file, **_OPTIONS) as file:
            size = 1 + _CHUNK_CELLS // max(1, len(file.schema_arrow))
            nested = any(types.is_nested(column.type) for column in file.schema_arrow)
            facts = _OPEN_ENDED if nested else IN_ROWS
            # Only pandas' own notes tell a categorical of numbers from numbers.
            noted = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
            coded = {str(note.get("name")) for note in noted if note.get("pandas_type") == "categorical"}
            for batch in file.iter_batches(size, use_threads=False):
                parts = _columns(batch, str(path))
                notices: dict[str, str] = {}
                columns = {name: _cells(column, name, notices) for name, column in parts.items()}
                typed = {n: columns[n] != "" for n in parts if _is_long_decimal(parts[n])}
                nominal = frozenset(n for n in parts if n in coded or types.is_dictionary(parts[n].type))
                lines = np.arange(done + 1, done + len(batch) + 1)
                done += len(batch)
                position = max(1, path.stat().st_size * done // max(1, file.metadata.num_rows))
                table = Table(str(path), columns, lines, facts, nominal, position=position, typed=typed)
                yield replace(table, notices=notices)
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError, JSONDecodeError) as error:
        raise InputError(f"{path}: the Parquet file is cut off or damaged ({error}).") from error


def _columns(batch: pyarrow.RecordBatch, source: str) -> dict[str, pyarrow.Array]:
    named = zip(batch.schema.names, batch.columns, strict=True)
    flat = flatten(((name, column) for name, column in named if not name.startswith(PANDAS_INDEX)), _members)
    names = column_names([name for name, _ in flat], source)
    return dict(zip(names, (column for _, column in flat), strict=True))


def _members(name: str, column: pyarrow.Array) -> Pairs | None:
    """The columns inside a nested one: one for a field of a struct, key of a map or position in a vector."""
    if types.is_struct(column.type):
        return zip((inner.name for inner in column.type), column.flatten(), strict=True)
    if not types.is_nested(column.type) or _is_word_list(column.type):
        return None
    is_map = types.is_map(column.type)
    cells = [dict(cell or () if is_map else enumerate(cell or ())) for cell in column.to_pylist()]
    keys = dict.fromkeys(key for cell in cells for key in cell)
    check_limit(f"Column {name!r}", len(keys), MAX_COLUMNS, "columns")
    kind = column.type.item_type if is_map else column.type.value_type
    return ((key, pyarrow.array([cell.get(key) for cell in cells], kind)) for key in keys)


def _is_word_list(kind: pyarrow.DataType) -> bool:
    """Whether a type is a list of strings. Lists that are all empty have the type of nulls."""
    if not types.is_nested(kind) or types.is_map(kind) or not hasattr(kind, "value_type"):
        return False
    item = kind.value_type.value_type if types.is_dictionary(kind.value_type) else kind.value_type
    return str(item) in ("string", "large_string", "string_view", "null")


def _is_long_decimal(column: pyarrow.Array) -> bool:
    """Whether a column is of decimals that may have more digits than a float keeps, as ids do."""
    return bool(types.is_decimal(column.type) and column.type.precision > 15)


def _spell_decimal(number: Decimal) -> str:
    """The number as text, with all its digits and no trailing zeros."""
    text = format(number, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def _cells(column: pyarrow.Array, name: str, notices: dict[str, str]) -> Array:
    if _is_word_list(column.type):
        return np.array([spell_cell(cell) if any(cell or ()) else "" for cell in column.to_pylist()], TEXT)
    if _is_long_decimal(column):
        return np.array(["" if cell is None else _spell_decimal(cell) for cell in column.to_pylist()], TEXT)
    try:
        return arrow_cells(column)
    except (OverflowError, ValueError):
        if not types.is_temporal(column.type):
            raise
    notices[f"dates in {name}"] = f"Column {name!r} has times outside the years 1 to 9999, which are missing."
    return arrow_cells(pyarrow.array(map(_time_or_none, column), column.type))


def _time_or_none(cell: pyarrow.Scalar) -> object:
    try:
        return cell.as_py()
    except (OverflowError, ValueError):
        return None


def _texts(column: pyarrow.Array) -> Array:
    """A column of strings with no nulls. If all have one length, as times do, no object is made for each."""
    _, ends, data = column.buffers()
    starts = np.frombuffer(ends, np.int32)[column.offset : column.offset + len(column) + 1]
    lengths = np.diff(starts)
    if len(column) and lengths.min() == lengths.max() > 0:
        cells = np.frombuffer(data, f"S{lengths[0]}", len(column), int(starts[0]))
        if 0 < cells.view(np.uint8).min() <= cells.view(np.uint8).max() < 128:
            return cells.astype(TEXT)
    return np.array(column.to_pylist(), TEXT)


def arrow_cells(column: pyarrow.Array) -> Array:
    """A column as numbers or text. `to_numpy` would import pandas, which doubles a short command's time."""
    if types.is_floating(column.type) or (types.is_integer(column.type) and not column.null_count):
        present, data = column.buffers()
        rows = slice(column.offset, column.offset + len(column))
        numbers = np.frombuffer(data, column.type.to_pandas_dtype(), rows.stop)[rows].copy()
        if column.null_count:
            numbers[np.unpackbits(np.frombuffer(present, np.uint8), bitorder="little")[rows] == 0] = np.nan
        return numbers
    if types.is_string(column.type) and not column.null_count:
        return np.strings.strip(_texts(column))
    cells = column.to_pylist()
    if types.is_duration(column.type) or types.is_decimal(column.type):
        number = float if types.is_decimal(column.type) else datetime.timedelta.total_seconds
        return np.array([np.nan if cell is None else number(cell) for cell in cells])
    texts = (cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell for cell in cells)
    return np.array(["" if text is None else str(text).strip() for text in texts], TEXT)
