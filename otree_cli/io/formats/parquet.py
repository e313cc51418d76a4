"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pyarrow import ArrowException, parquet

from otree_cli.core.errors import InputError
from otree_cli.io.formats.arrow import arrow_cells
from otree_cli.io.table import Dialect, Table, column_names

_CHUNK_CELLS = 500_000


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    done = 0
    try:
        with parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            names = column_names(file.schema_arrow.names, str(path))
            for batch in file.iter_batches(max(1, _CHUNK_CELLS // max(1, len(names))), use_threads=False):
                columns = {name: arrow_cells(batch.column(n)) for n, name in enumerate(names)}
                lines = np.arange(done + 1, done + len(batch) + 1)
                done += len(batch)
                position = path.stat().st_size * done // file.metadata.num_rows
                yield Table(str(path), columns, lines, "row", dialect, position=position)
    except (ArrowException, OSError) as error:
        raise InputError(f"{path}: the Parquet file is cut off or damaged ({error}).") from error
