"""Refuse rows to decide for that are no cases: a row of units under the header, and a row of totals.

A log's own such rows have no action or no reward, which refuses them. Contexts have neither column, so here
a row is compared with the others.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from otree_cli.core.arrays import TEXT
from otree_cli.core.errors import InputError
from otree_cli.features.column_encoding import TextColumn
from otree_cli.features.columns import has_words, read_categories, read_numbers
from otree_cli.features.encoding import Encoder
from otree_cli.io.lists import parse_words
from otree_cli.io.spelling import MISSING, MISSING_NUMBER, fold, is_date, is_number
from otree_cli.io.table import Table

_SAMPLED_ROWS = 50
_LABEL_COLUMNS = 3
"""A subtotal's label is sought in so many of the first columns, and the last row's in all."""
_TOTAL_STEMS = ("total", "sum", "gesamt", "totaal", "average", "mean", "overall")
_TOTAL = re.compile(
    r"\W*(?:(?:.+ |sub-?)?total[es]?(?: .+)?|totaal|sum|summ?[ae]|(?:ins)?gesamt\w*|average|mean|overall)\W*"
)
_UNIT = re.compile(r"[(\[].*[)\]]|\W+|units?|text|string|name|label|category|code|id|yes ?/ ?no|y/n")
_CODE = re.compile(r"^[a-z]+[-_]?\d\d")
"""An id such as `A17` is no unit, though other ids are plain numbers."""


class _Row(NamedTuple):
    """A row's folded cells, by what their columns hold in other rows. Columns with many gaps are left out."""

    quantities: dict[str, str]
    """Those in columns of numbers or dates."""
    texts: dict[str, str]
    known: list[str]
    """The columns in which it has a category that the policy knows, or a list of words."""


def refuse_stray_rows(table: Table, first: Table, encoder: Encoder, *, is_first: bool) -> None:
    """Check one chunk of the rows. The `first` chunk shows what the columns usually hold."""
    if table.sparse is not None or table.facts.features_are_optional or len(first) < 2:
        return
    if is_first and _is_units(row := _describe(table, 0, first, encoder)):
        raise _refusal(table, 0, row, "units")
    for number in _possible_totals(table):
        if _is_total(table, number, row := _describe(table, number, first, encoder), is_first):
            raise _refusal(table, number, row, "totals")


def _refusal(table: Table, number: int, row: _Row, kind: str) -> InputError:
    cells = table.take(np.array([number]))
    filled = [name for name in table.columns if cells.text(name)[0]]
    name = next((name for name in filled if _TOTAL.fullmatch(row.texts.get(name, ""))), filled[0])
    return InputError(
        f"{table.place([number])}: with {str(cells.text(name)[0])[:40]!r} in column {name!r}, this looks "
        f"like a row of {kind}, and not a case to decide for. Remove the row."
    )


def _describe(table: Table, number: int, first: Table, encoder: Encoder) -> _Row:
    cells = table.take(np.array([number]))
    others = np.flatnonzero(first.lines[:_SAMPLED_ROWS] != table.lines[number])
    sample = first.take(others)
    row = _Row({}, {}, [])
    for name in table.columns.keys() & sample.columns.keys():
        usual = [text for text in map(fold, sample.text(name).tolist()) if text not in MISSING_NUMBER]
        if len(usual) > len(sample) / 2:
            is_quantity = sum(map(_is_quantity, usual)) > 0.8 * len(usual)
            (row.quantities if is_quantity else row.texts)[name] = fold(cells.text(name)[0])
    for column in encoder.columns:
        header = cells.find(column.name)
        if (
            header
            and isinstance(column, TextColumn)
            and column.positions(read_categories(cells, header)) >= 0
        ):
            row.known.append(header)
    row.known.extend(name for name in row.texts if parse_words(cells.text(name)[0]) is not None)
    return row


def _is_quantity(text: str) -> bool:
    return is_number(text) or is_date(text)


def _is_units(row: _Row) -> bool:
    """Whether a row has no number and no known category, but words where numbers belong, or only units."""
    if row.known or any(map(_is_quantity, row.quantities.values())):
        return False
    if any(text not in MISSING_NUMBER and not _CODE.search(text) for text in row.quantities.values()):
        return True
    cells = [*row.texts.values(), *row.quantities.values()]
    gaps = MISSING if len(cells) > 1 else MISSING_NUMBER  # Across a row, a dash stands for "no unit".
    words = [text for text in cells if text not in gaps]
    return bool(words) and all(map(_UNIT.fullmatch, words))


def _possible_totals(table: Table) -> Iterator[int]:
    """The first rows that have a label such as `Total`, and the last row if a cell of it stands out."""
    for name in list(table.columns)[:_LABEL_COLUMNS]:
        if table.columns[name].dtype != TEXT:
            continue
        spellings, codes = table.distinct(name)
        joined = "\n".join(spellings).lower()
        if any(stem in joined for stem in _TOTAL_STEMS):
            labels = [code for code, text in enumerate(spellings) if _TOTAL.fullmatch(text.lower())]
            yield from np.flatnonzero(np.isin(codes, labels))[:3].tolist()
    ends = ((fold(cells[0]), fold(cells[-1])) for cells in table.columns.values() if cells.dtype == TEXT)
    if any(
        last in MISSING_NUMBER or _TOTAL.fullmatch(last) or (is_number(top) and not is_number(last))
        for top, last in ends
    ):
        yield len(table) - 1


def _is_total(table: Table, number: int, row: _Row, is_first: bool) -> bool:
    """Whether a row adds up others. A case that is only named `Total` has the cells that others have."""
    cells = row.texts | row.quantities
    labels = [name for name, text in cells.items() if _TOTAL.fullmatch(text)]
    numbers = [name for name, text in row.quantities.items() if is_number(text)]
    texts = [text for name, text in row.texts.items() if name not in labels]
    lacks_texts = bool(texts) and all(text in MISSING_NUMBER or text == "all" for text in texts)
    if not labels:  # The label may be in another language, or left out.
        has_word = any(text.isalpha() and text not in MISSING_NUMBER for text in row.quantities.values())
        is_odd = not row.known and (lacks_texts or has_word)
        return is_odd and number > 2 and any(_is_sum(table, number, name, is_first) for name in numbers)
    is_named_in_full = bool(set(row.known) - set(labels)) and number <= 2  # Two numbers may add up by chance.
    if not is_named_in_full and any(_is_sum(table, number, name, is_first) for name in numbers):
        return True
    if set(labels) & set(row.known):
        return False
    if set(labels) & row.quantities.keys() and (lacks_texts or not texts):
        return True
    is_last = number == len(table) - 1
    lacks_numbers = any(text in MISSING_NUMBER for text in row.quantities.values())
    if lacks_texts:
        return is_last or lacks_numbers or not numbers
    return is_last and not texts and (lacks_numbers or not numbers)


def _is_sum(table: Table, number: int, name: str, is_first: bool) -> bool:
    """Whether a cell is the sum of those above. If earlier chunks have more of them, it may be larger."""
    if has_words(table, name):
        return False
    numbers = read_numbers(table, name)
    above = np.nan_to_num(numbers[:number])
    if np.count_nonzero(above) < (2 if is_first else _SAMPLED_ROWS):
        return False
    total = above.sum()
    return bool(np.isclose(numbers[number], total, 1e-3) or (not is_first and numbers[number] > total > 0))
