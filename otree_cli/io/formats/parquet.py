"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from otree_cli.core.arrays import TEXT, Array
from otree_cli.core.errors import InputError, import_extra
from otree_cli.io.table import Dialect, Table, column_names

_CHUNK_CELLS = 500_000


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    arrow = import_extra("pyarrow", "parquet", f"Reading {path}")
    parquet = import_extra("pyarrow.parquet", "parquet", f"Reading {path}")
    done = 0
    try:
        with parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            names = column_names(file.schema_arrow.names, str(path))
            for batch in file.iter_batches(max(1, _CHUNK_CELLS // max(1, len(names))), use_threads=False):
                columns = {name: _cells(batch.column(n), arrow.types) for n, name in enumerate(names)}
                lines = np.arange(done + 1, done + len(batch) + 1)
                done += len(batch)
                position = path.stat().st_size * done // file.metadata.num_rows
                yield Table(str(path), columns, lines, "row", dialect, position=position)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: the Parquet file is cut off or damaged ({error}).") from error


def _cells(column: Any, types: Any) -> Array:
    if types.is_floating(column.type) or (types.is_integer(column.type) and not column.null_count):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    return np.array(["" if cell is None else str(cell).strip() for cell in column.to_pylist()], TEXT)
