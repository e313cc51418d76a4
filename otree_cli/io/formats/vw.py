"""Vowpal Wabbit's single-line `--cb` text: the columns action, cost, propensity and tag, and features."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from otree_cli.core.arrays import TEXT, Texts
from otree_cli.core.errors import InputError
from otree_cli.core.rows import SparseRows
from otree_cli.io.formats import vw_parser
from otree_cli.io.table import Dialect, Table
from otree_cli.io.text import Block, read_blocks

_FAULTS = {
    vw_parser.BAD_LABEL: (
        "cannot read the label {token!r}. Write ACTION:COST:PROBABILITY, with a whole number for the "
        "action; a tag starts with ' or touches the bar."
    ),
    vw_parser.BAD_VALUE: "the value in {token!r} is not a finite number.",
    vw_parser.NO_BAR: "Vowpal Wabbit text needs a | before the features.",
    vw_parser.MULTI_LINE: "this is Vowpal Wabbit's multi-line --cb_adf format. Only single-line --cb text "
    "is supported: one row for each decision, as ACTION:COST:PROBABILITY | features.",
    vw_parser.TWO_LOGGED: "two actions have a probability, but a row can log only one.",
    vw_parser.NO_PROBABILITY: "the label has a cost but no probability. Write ACTION:COST:PROBABILITY.",
}


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    for block in read_blocks(path, dialect):
        if block.first_line == 1:
            _refuse_multi_line(block, path)
        yield _parse(block, path, dialect)


def spell_features(rows: SparseRows) -> Iterator[str]:
    """Each row's features as this format writes them, after the bar."""
    for start, stop in zip(rows.indptr[:-1], rows.indptr[1:], strict=True):
        pairs = zip(rows.indices[start:stop].tolist(), rows.values[start:stop], strict=True)
        yield " ".join(f"{index}:{value!s}" for index, value in pairs)


def _parse(block: Block, path: Path, dialect: Dialect) -> Table:
    text, ends = np.frombuffer(block.data, np.uint8), block.ends
    labels, tags = np.full((len(ends), 3), np.nan), np.zeros((len(ends), 2), np.int64)
    lengths = np.full(len(ends), -1)
    room = 0 if dialect.skip_features else len(text) // 2  # A feature takes two bytes at least.
    indices, values = np.empty(room, np.uint32), np.empty(room, np.float32)
    fault, line, at = vw_parser.parse(
        text, ends, dialect.skip_features, labels, tags, lengths, indices, values
    )
    if fault:
        fault = fault if b"|" in block.data.split(b"\n")[line] else vw_parser.NO_BAR
        token = b"".join(block.data[at : at + 60].split()[:1]).decode(errors="replace")
        raise InputError(f"{path}, line {block.first_line + line}: {_FAULTS[fault].format(token=token)}")
    rows = np.flatnonzero(lengths >= 0)
    indptr = np.concatenate(([0], np.cumsum(lengths[rows])))
    columns = dict(zip(("action", "cost", "propensity"), labels[rows].T, strict=True))
    tag: Texts = np.zeros(len(rows), TEXT)
    if tags.any():
        tag = np.array([block.data[start:stop].decode() for start, stop in tags[rows].tolist()], TEXT)
    return Table(
        str(path),
        columns | {"tag": tag},
        rows + block.first_line,
        dialect=dialect,
        sparse=SparseRows(indptr, indices[: indptr[-1]], values[: indptr[-1]]),
        position=block.position,
    )


def _refuse_multi_line(block: Block, path: Path) -> None:
    """Without `shared` lines, --cb_adf shows as groups of lines that have one label each."""
    groups = [group.split(b"\n") for group in block.data[:100_000].strip().split(b"\n\n")][:20]
    labelled = [sum(bool(re.match(rb"[^|]*:", line)) for line in group) for group in groups]
    if len(groups) > 1 and max(labelled) == 1 and all(len(group) > 1 for group in groups[:-1]):
        unlabelled = [line for group in groups for line in group if line.lstrip().startswith(b"|")]
        if len(unlabelled) >= len(groups):
            raise InputError(f"{path}, line 1: {_FAULTS[vw_parser.MULTI_LINE]}")
