"""Stata's .dta files, through pandas. A column is categories if each of its values has a label."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from otree_cli.core.errors import InputError, listing
from otree_cli.io.archives import read_bytes
from otree_cli.io.frames import from_frame
from otree_cli.io.memory import check_fits
from otree_cli.io.spelling import fold, tidy
from otree_cli.io.table import Dialect, Table


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    content = read_bytes(path)
    remedy = "Stata files are read whole. Export it as Parquet or CSV."
    check_fits(str(path), content.getbuffer().nbytes / 8, remedy)
    try:
        # pandas' own conversion makes categories of numbers that have one label, and refuses a repeated one.
        with pd.read_stata(content, convert_categoricals=False, iterator=True) as reader:
            frame = reader.read()
            label_sets = reader.value_labels()
            # pandas has no public way to tell which set of labels a column uses.
            set_names = dict(zip(frame.columns, getattr(reader, "_lbllist", ()), strict=False))
    except (ValueError, LookupError, struct.error, StopIteration) as error:
        raise InputError(f"{path} is no readable Stata file ({error}).") from error
    if label_sets and not set_names:
        raise InputError(f"{path}: its value labels cannot be read with pandas {pd.__version__}. Use CSV.")
    partial = {}
    for name in frame.select_dtypes("number"):
        labels = {float(value): label for value, label in label_sets.get(set_names.get(name), {}).items()}
        values = set(frame[name].dropna().unique().tolist())
        if len(labels) > 1 and values <= labels.keys() and fold(name) not in dialect.number_features:
            frame[name] = frame[name].map(labels).astype("category")
        elif used := {value: label.strip() for value, label in labels.items() if value in values}:
            partial[tidy(name)] = used
    examples = (f"{name!r} ({min(labels):g} is {labels[min(labels)]!r})" for name, labels in partial.items())
    notice = (
        f"Only some values have a label in {listing(examples, 4)}, so the column holds numbers. If "
        "such a value stands for no answer, make it missing."
    )
    table = from_frame(frame, str(path))
    yield replace(table, lines=table.lines + 1, labels=partial, notices={"labels": notice} if partial else {})
