"""Stata's .dta files, through pandas. Labelled values are read as their labels."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from otree_cli.core.errors import InputError
from otree_cli.io.archives import read_bytes
from otree_cli.io.table import Dialect, Table, from_frame


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    content = read_bytes(path)
    try:
        frame = pd.read_stata(content)
    except (ValueError, LookupError, struct.error, StopIteration) as error:
        raise InputError(f"{path} is no readable Stata file ({error}).") from error
    # Stata's floats have single precision: 0.1 must not become 0.10000000149.
    single = frame.select_dtypes("float32")
    frame[single.columns] = single.astype(str).astype(float)
    table = from_frame(frame, str(path))
    yield replace(table, lines=table.lines + 1)
