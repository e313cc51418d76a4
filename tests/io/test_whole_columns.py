"""Work on a whole column at once gives what work on each cell does."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otree_cli.core.arrays import TEXT
from otree_cli.features.columns import category_of, read_categories
from otree_cli.io import text
from otree_cli.io.csv_writing import CsvWriter
from otree_cli.io.formats.arrow import arrow_cells
from otree_cli.io.frames import from_frame
from otree_cli.io.spelling import MISSING_TEXT, escape_formula, fold, fold_all, unescape_formula
from otree_cli.io.table import Table, has_padded_codes

CELLS = st.lists(
    st.text("aB1.0 -+=@',|\"\n\r\té", max_size=4) | st.text("01.-", max_size=4), min_size=1, max_size=5
)


@given(CELLS, st.sampled_from(",\t"), st.booleans(), st.booleans())
def test_written_cells_are_read_back_with_each_formula_escaped(cells, separator, raw, alone):
    columns = {"=a": cells} if alone else {"=a": cells, "b": cells[::-1]}
    file = io.StringIO(newline="")
    writer = CsvWriter(file, raw=raw, separator=separator)
    writer.write(columns)
    given_rows = [list(columns), *zip(*columns.values(), strict=True)]
    expected = [[cell if raw else escape_formula(cell) for cell in row] for row in given_rows]
    assert list(csv.reader(io.StringIO(file.getvalue(), newline=""), delimiter=separator)) == expected
    assert writer.escaped == (np.array(expected, object) != np.array(given_rows, object)).sum()


@given(CELLS)
def test_folding_all(cells):
    assert fold_all(cells) == [fold(unescape_formula(cell)) for cell in cells]


@given(CELLS)
def test_categories_are_each_cells_own_however_often_they_are_read(cells):
    table = Table("", {"a": np.array(cells, TEXT)}, np.arange(len(cells)))
    for blanks in ((), ("a", "1"), ()):
        found = read_categories(table, "a", blanks)
        expected = [None if name in {*MISSING_TEXT, *blanks} else name for name in map(category_of, cells)]
        assert [[*found.names, None][code] for code in found.codes] == expected


@given(st.integers(0, 3).flatmap(lambda size: st.lists(st.text("a é\0", min_size=size, max_size=size))))
def test_arrows_strings_of_one_length(cells):
    expected = np.strings.strip(np.array(cells[1:], TEXT))
    assert arrow_cells(pyarrow.array(cells, pyarrow.string())[1:]).tolist() == expected.tolist()


def test_blocks_grow_to_a_limit_and_lose_nothing(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1000)
    Path("lines").write_bytes(content := b"123456789\n" * 2000)
    blocks = list(text.read_blocks(Path("lines")))
    assert b"".join(block.data for block in blocks) == content
    assert [len(block.data) // 1000 for block in blocks[:5]] == [1, 2, 4, 4, 4]


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_a_frames_gap_has_a_code_of_its_own(kind):
    table = from_frame(pd.DataFrame({"zip": pd.Series(["01234", None, "1234"], dtype=kind)}))
    spellings, codes = table.distinct("zip")
    assert (spellings, codes.tolist()) == (["01234", "1234", ""], [0, 2, 1])
    assert has_padded_codes(table, "zip")
