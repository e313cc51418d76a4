"""`otree admin export`: a database's log as a CSV or Parquet file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from otree_cli.core.errors import InputError, Listener
from otree_cli.core.limits import MAX_COLUMNS, check_limit
from otree_cli.io.csv_writing import writing_csv
from otree_cli.io.file_kinds import FileKind
from otree_cli.io.files import Output, check_destination
from otree_cli.io.formats import sqlite
from otree_cli.io.formats.database import last_settled, policy_ids, reading
from otree_cli.io.formats.events import EventReader
from otree_cli.io.formats.request import EVENT_TIME, POLICY_ID
from otree_cli.io.formats.vw import ELIGIBLE
from otree_cli.io.permissions import limits_of
from otree_cli.io.spelling import WHOLE_FLOATS, fold
from otree_cli.io.table import Dialect, EventQuery
from otree_cli.service.sending import check_database

_Cells = dict[str, dict[int, Any]]
"""Each feature's values, by row."""


class _Chunk(NamedTuple):
    fixed: dict[str, Any]
    """The columns that every event has."""
    cells: _Cells
    rows: int


def export(path: Path, out: Path, listener: Listener) -> int:
    """Returns the number of rows. A first pass finds the columns, since any event may bring a new one."""
    is_parquet = out.suffix.lower() == ".parquet"
    if not is_parquet and not out.name.lower().endswith((".csv", ".tsv", ".csv.gz")):
        raise InputError(f"{out}: give a name that ends in .csv, .tsv, .csv.gz or .parquet.")
    kind = FileKind.PARQUET if is_parquet else FileKind.TABLE
    check_database(path)
    check_destination(out, kind, path)
    last = last_settled(path)
    dialect = Dialect(events=EventQuery(sqlite.survey({path: last}).varying))
    is_number: dict[str, bool] = {}
    for chunk in _chunks(path, last, dialect, listener):
        for name, values in chunk.cells.items():
            is_number[name] = is_number.get(name, True) and all(map(_is_number, values.values()))
        check_limit("The database", len(is_number), MAX_COLUMNS, "features")
    output = Output(out, kind, limits_of(path), listener.notice)
    write = _write_parquet if is_parquet else _write_csv
    return write(output, _chunks(path, last, dialect, Listener()), is_number, listener)


def _chunks(path: Path, last: int, dialect: Dialect, listener: Listener) -> Iterator[_Chunk]:
    spellings: dict[str, str] = {}
    with reading(path) as connection:
        reader = EventReader(connection)
        notices = sqlite.left_out(reader, path, last)
        if not last:
            raise sqlite.no_events(path, notices)
        for notice in notices.values():
            listener.notice(notice)
        ids = policy_ids(connection)
        for events, requests in sqlite.logged_chunks(reader, last):
            listener.progress("Reading", events[-1].number, last)
            fixed = sqlite.event_columns(events)
            fixed[EVENT_TIME] = (fixed[EVENT_TIME] * 1e6).round().astype("datetime64[us]")
            fixed[ELIGIBLE] = sqlite.eligible_column(requests)
            fixed[POLICY_ID] = np.array([ids[event.policy] for event in events], object)
            cells = sqlite.feature_cells(requests, dialect, spellings).items()
            named = {f"context.{name}" if fold(name) == POLICY_ID else name: values for name, values in cells}
            yield _Chunk(fixed, named, len(events))


def _write_csv(output: Output, chunks: Iterator[_Chunk], names: dict[str, bool], listener: Listener) -> int:
    rows = 0
    with writing_csv(output, False, listener.notice) as writer:
        for fixed, cells, count in chunks:
            columns = {name: list(map(str, column.tolist())) for name, column in fixed.items()}
            columns[EVENT_TIME] = np.datetime_as_string(fixed[EVENT_TIME], timezone="UTC").tolist()
            for name in names:
                values = cells.get(name, {})
                columns[name] = [str(values.get(row, "")) for row in range(count)]
            writer.write(columns)
            rows += count
    return rows


def _write_parquet(
    output: Output, chunks: Iterator[_Chunk], is_number: dict[str, bool], listener: Listener
) -> int:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    rows = 0
    with output.open() as file, contextlib.ExitStack() as stack:
        for fixed, cells, count in chunks:
            columns = {name: pa.array(column.tolist()) for name, column in fixed.items()}
            columns[EVENT_TIME] = pa.array(fixed[EVENT_TIME], pa.timestamp("us", "UTC"))
            for name, numeric in is_number.items():
                cast, kind = (float, pa.float64()) if numeric else (str, pa.string())
                values = cells.get(name, {})
                columns[name] = pa.array(
                    [cast(values[row]) if row in values else None for row in range(count)], kind
                )
            table = pa.table(columns)
            if not rows:
                writer = stack.enter_context(ParquetWriter(file, table.schema))
            writer.write_table(table)
            rows += count
    return rows


def _is_number(value: object) -> bool:
    """A long whole number is an id, which a float would round."""
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < WHOLE_FLOATS)
