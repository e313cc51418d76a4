"""A Parquet file or a folder of its parts, a batch of rows at a time. Nested values are named as in JSON
Lines.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import parquet, types

from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_COLUMNS, check_limit
from otree_cli.io.archives import open_bytes, size_of
from otree_cli.io.formats.arrow import arrow_cells
from otree_cli.io.table import Dialect, Table, column_names

_CHUNK_CELLS = 500_000


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    done = 0
    try:
        for batch, rows in _batches(path):
            flat = [
                pair
                for name, column in zip(batch.schema.names, batch.columns, strict=True)
                if not name.startswith("__index_level_")
                for pair in _flatten(name, column)
            ]
            names = column_names([name for name, _ in flat], str(path))
            parts = dict(zip(names, (column for _, column in flat), strict=True))
            lines, done = np.arange(done + 1, done + len(batch) + 1), done + len(batch)
            yield Table(
                str(path),
                {name: arrow_cells(column) for name, column in parts.items()},
                lines,
                "row",
                dialect,
                nominal=frozenset(name for name, column in parts.items() if types.is_dictionary(column.type)),
                position=size_of(path) * done // rows,
            )
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: the Parquet file is cut off or damaged ({error}).") from error


def _batches(path: Path) -> Iterator[tuple[pyarrow.RecordBatch, int]]:
    """Each with the number of rows in all."""
    if path.is_dir():
        from pyarrow import dataset

        parts = dataset.dataset(path, format="parquet", partitioning="hive", exclude_invalid_files=False)
        rows, size = parts.count_rows(), 1 + _CHUNK_CELLS // max(1, len(parts.schema))
        yield from (
            (batch, rows) for batch in parts.to_batches(batch_size=size, use_threads=False) if len(batch)
        )
        return
    with (
        open_bytes(path) as opened,
        parquet.ParquetFile(opened.file, buffer_size=2**16, pre_buffer=False) as file,
    ):
        for batch in file.iter_batches(1 + _CHUNK_CELLS // max(1, len(file.schema_arrow)), use_threads=False):
            yield batch, file.metadata.num_rows


def _flatten(name: str, column: pyarrow.Array) -> Iterator[tuple[str, pyarrow.Array]]:
    if types.is_struct(column.type):
        for inner, child in zip(column.type, column.flatten(), strict=True):
            yield from _flatten(f"{name}.{inner.name}", child)
    elif types.is_nested(column.type):
        as_mapping = dict if types.is_map(column.type) else lambda items: dict(enumerate(items))
        cells = [as_mapping(cell or ()) for cell in column.to_pylist()]
        keys = dict.fromkeys(key for cell in cells for key in cell)
        check_limit(f"Column {name!r}", len(keys), MAX_COLUMNS, "columns")
        for key in keys:
            yield from _flatten(f"{name}.{key}", pyarrow.array([cell.get(key) for cell in cells]))
    else:
        yield name, column
