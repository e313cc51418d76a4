"""What a file's cells show of its decimal mark, which decides whether `1.345` is over a thousand."""

import re
from collections.abc import Iterator

import numpy as np

from otree_cli.core.arrays import Bools, Floats, unique
from otree_cli.io.spelling import MISSING_NUMBER, fold, parse_number
from otree_cli.io.table import Table

_SAMPLED_CELLS = 200
_GROUPS_AND_MORE = re.compile(r"\.\d{3}[.,]\d")
_NO_QUANTITY = re.compile(r"(?i)version|release|build|date|datum|(?:^|[ _.-])(?:ver|os|id|code)$")
"""Columns in which `2.1` says nothing of how the file writes its numbers."""


def shows_decimal_comma(table: Table) -> bool:
    """Whether any column shows a decimal comma beyond doubt, as `0,5` does."""
    return any(_reads_only_with(cells, ",") for _, cells in _samples(table, ","))


def shows_decimal_point(table: Table) -> bool:
    """Whether any column shows a decimal point beyond doubt, as `0.5` does."""
    quantities = (cells for name, cells in _samples(table, ".") if not _NO_QUANTITY.search(name))
    return any(_reads_only_with(cells, ".") for cells in quantities)


def grouped_columns(table: Table) -> list[str]:
    """The folded names of the columns whose points group thousands beyond doubt, as in `1.234.567`."""
    samples = _samples(table, ".", _GROUPS_AND_MORE)
    return [fold(name) for name, cells in samples if _reads_only_with(cells, ",")]


def looks_grouped(numbers: Floats, has_point: Bools) -> bool:
    """Whether the whole numbers in a column suggest that its cells such as `1.345` are thousands.

    `numbers` are read with a decimal point. Among measurements, whole numbers are few, and of the same size
    as the rest. Among amounts they are many, as zeros are, or far larger, as 907 is than 1.345.
    """
    pointed = np.abs(numbers[has_point])
    whole = np.abs(numbers[~has_point & (numbers == np.floor(numbers))])
    count = len(pointed) + len(whole)
    if len(whole) >= min(count / 2, 5 + count / 10):
        return True
    return bool(whole.any() and np.median(whole[whole > 0]) > max(30, 3 * np.median(pointed)))


def surely_grouped(numbers: Floats) -> Bools:
    """The numbers such as 1.345 that stand beside whole hundreds such as 907, as no measurements do.

    That casts doubt on them even in a file that shows a decimal point, as its columns may have two sources.
    """
    sizes = np.abs(numbers[:: 1 + len(numbers) // 2000])
    hundreds = sizes[sizes >= 100]
    pointed = sizes[sizes > np.floor(sizes)]
    is_grouped = (
        len(pointed) > 0
        and len(unique(hundreds)) >= 5
        and hundreds.max() < 1000
        and (hundreds % 1 == 0).mean() > 0.9
        and pointed.min() > 1
        and (pointed == pointed.round(3)).all()
        and (pointed != pointed.round(2)).any()
    )
    return numbers % 1 > 0 if is_grouped else np.zeros(0, bool)


def _samples(
    table: Table, sign: str, pattern: re.Pattern[str] | None = None
) -> Iterator[tuple[str, list[str]]]:
    """For each column with cells that have the `sign` and `pattern`: its first cells, and some of those."""
    for name, column in table.columns.items():
        if table.sparse is not None or column.dtype.kind != "T":
            continue
        cells = column[~table.typed[name]] if name in table.typed else column
        if table.is_coded(name) and name not in table.typed:
            texts = table.coded[name].spellings
        else:
            texts = cells[np.strings.find(cells, sign) >= 0].tolist()
        joined = "\n".join(texts)
        if sign in joined and (not pattern or pattern.search(joined)):
            marked = [text for text in texts if (pattern.search(text) if pattern else sign in text)]
            yield name, [*cells[:_SAMPLED_CELLS].tolist(), *marked[:_SAMPLED_CELLS]]


def _reads_only_with(cells: list[str], mark: str) -> bool:
    def reads(mark: str) -> bool:
        texts = map(fold, dict.fromkeys(cells))
        return all(text in MISSING_NUMBER or parse_number(text, mark) is not None for text in texts)

    return reads(mark) and not reads("," if mark == "." else ".")
