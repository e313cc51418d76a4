"""Turn features into numbers, in a way learned from training rows alone."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix, SparseRows, as_rows, unique
from otree_cli.core.errors import InputError, listing
from otree_cli.core.threads import map_rows
from otree_cli.features.binning import Binning, Cells, find_codes
from otree_cli.features.column_encoding import (
    MOST_CATEGORIES,
    EncodingLayout,
    NumberColumn,
    TextColumn,
    fit_column,
)
from otree_cli.features.columns import read_answers, read_categories, read_known_answers, read_numbers
from otree_cli.features.derived import DAY_NUMBER, OTHER_WORDS, Derived
from otree_cli.features.hashing import hash_name
from otree_cli.features.selection import Column, Features
from otree_cli.features.times import row_times, time_of, timed_features
from otree_cli.features.words import WordsColumn, words_of
from otree_cli.io.lists import ListItems
from otree_cli.io.spelling import fold
from otree_cli.io.table import Table

_GAP_ROWS = 10_000
_Reader = Callable[[Table, str], Column]
_READERS: dict[str, _Reader] = {"text": read_categories, "number": read_numbers, "answer": read_known_answers}
_OPTIONAL_READERS = _READERS | {"number": read_answers, "answer": read_answers}
"""Where features are optional, a word among numbers is a gap."""


@dataclass(frozen=True)
class Encoder:
    """Turns features into a matrix, into bins or, for a streaming learner, into hashed rows."""

    columns: tuple[NumberColumn | TextColumn, ...] = ()
    indices: Ints | None = None
    """For sparse input, the features that training rows have. In a matrix, others are ignored."""
    layout: EncodingLayout = "matrix"
    derived: tuple[Derived, ...] = ()
    old_hashes: int = 0
    """How sparse features are hashed. Weights are stored by hash, so this cannot be migrated.

    0 is the current way. With 1, a list of words is read by position. With 2, dsjson's names and values with
    no name also have other hashes. With 3, a namespace's scale also applies to its categories.
    docs/policy-files.md gives the details.
    """
    texts: tuple[WordsColumn, ...] = ()
    """Texts and lists, for their words that are no `columns`. Only bins and hashed rows have them."""
    binning: Binning | None = None
    takes_new_columns: ClassVar[bool] = False

    @property
    def width(self) -> int:
        """The number of encoded columns. With no features there is one, of zeros, to spare a special case."""
        return max(1, sum(self.widths) if self.indices is None else len(self.indices))

    @property
    def widths(self) -> list[int]:
        """How many numbers each column becomes. For bins, a category is one: its level."""
        single = {"codes": (NumberColumn, TextColumn), "bins": (TextColumn,)}.get(self.layout, ())
        return [1 if isinstance(column, single) else column.width for column in self.columns]

    @property
    def kinds(self) -> dict[str, str]:
        """Each column that gives features, and how to read it. Rows need all but the `time`."""
        derived_names = {name for derived in self.derived for name in derived.names}
        plain = {column.name: column.kind for column in self.columns if column.name not in derived_names}
        return plain | {derived.column: "time" if derived.is_time else "derived" for derived in self.derived}

    def describe(self) -> dict[str, str]:
        hashed = self.layout == "hashed"
        if self.indices is not None:
            return {"all": "sparse, hashed"} if hashed else {f"{len(self.indices):,} distinct": "sparse"}
        kinds = self.kinds
        which = "" if self.layout in ("bins", "hashed") else "commonest "
        phrases = {
            column.name: column.describe(self.layout) for column in self.columns if column.name in kinds
        }
        coded = (name for name in kinds if len(self._codes.get(name, ())) > MOST_CATEGORIES)
        phrases |= dict.fromkeys(coded, "numbers, and categories too")
        for derived in self.derived:
            parts = ["calendar date" if part == DAY_NUMBER else part for part in derived.parts]
            by_date = f"{'the time' if derived.is_time else 'dates'}, by {listing(parts)}"
            by_words = (
                f"text, by its {which}words" if derived.kind == "words" else f"lists, by their {which}words"
            )
            phrases[derived.column] = by_date if derived.kind == "date" else by_words
        return phrases

    def count_gaps(self, features: Features) -> dict[str, int]:
        """For each column, the rows that are blank or have a category or a code that is unknown."""
        gaps = {column.name: column.count_gaps(features.columns[column.name]) for column in self.columns}
        for name, known in self._codes.items():
            levels = np.empty(len(features), np.int32)
            find_codes(np.array(features.columns[name], np.float64), known, levels)
            gaps[name] = len(levels) - int(np.count_nonzero(levels))
        return gaps

    @cached_property
    def _codes(self) -> dict[str, Floats]:
        """The columns of numbers that have levels too, with the numbers that have one."""
        lines = self._lines
        return {lines[line]: known for line, known in self.binning.codes} if self.binning else {}

    @property
    def _lines(self) -> list[str]:
        """The column behind each line of `Binned.bins`."""
        numbers = [c.name for c in self.columns if isinstance(c, NumberColumn) for _ in range(c.width)]
        return numbers + [c.name for c in self.columns if isinstance(c, TextColumn)]

    @cached_property
    def list_items(self) -> ListItems:
        return ListItems(self.kinds)

    def read(self, table: Table) -> Features:
        """The columns that a policy was trained on, as the kinds that they were then."""
        if self.indices is not None and table.sparse is None:
            raise InputError(
                f"{table.source} is a table, but the policy was trained on sparse features. "
                "Give Vowpal Wabbit or svmlight text."
            )
        table = self.list_items.add_to_table(table)
        headers = {fold(name): name for name in table.columns} | {name: name for name in table.columns}
        optional = table.facts.features_are_optional
        readers = _OPTIONAL_READERS if optional else _READERS
        blanks = {column.name: column.blanks for column in self.columns if isinstance(column, TextColumn)}
        columns: dict[str, Column] = {}
        times = None
        if time := time_of(self.derived):
            times = row_times(table, time)
            columns |= next((one.of_seconds(times) for one in self.derived if one.is_time), {})
        for name, kind in self.kinds.items():
            if kind == "time":
                continue
            sought = table.facts.column_for(name)
            header = headers.get(sought) or headers.get(fold(sought))
            holder = table
            if not header and (self.takes_new_columns or optional):
                holder = replace(table, columns={name: np.broadcast_to(np.nan, len(table))})
            header = header or holder.require(name, ", a feature of the policy")
            parts = [one.read(holder, header, times) for one in self.derived if one.column == name]
            if parts:
                columns |= parts[0]
            elif blanks.get(name):
                columns[name] = read_categories(holder, header, blanks[name])
            else:
                columns[name] = readers[kind](holder, header)
        names = [*(column.name for column in self.columns), *_free_text(self.derived)]
        columns = {name: columns[name] for name in names}
        return Features(len(table), columns, None if self.indices is None else table.sparse, self.derived)

    def encode(self, features: Features) -> Any:
        """The features as numbers, in the encoder's `layout`."""
        if self.layout == "hashed":
            parts = [features.sparse or self._hashed(features)]
            parts += [text.hashed(features.columns[text.name]) for text in self.texts]
            return as_rows(SparseRows.side_by_side(parts, len(features)) if self.texts else parts[0])
        if self.binning is not None:
            return self.binning.apply(self._cells(features))
        if self.layout == "codes":
            return self._code_matrix(features)
        return as_rows(self._matrix(features)) if self.layout == "rows" else self._matrix(features)

    def concealed(self, shown: Collection[int] = ()) -> "Encoder":
        """The same encoder, in which only the columns at the places `shown` keep the text of many values."""
        columns = (
            column.concealed() if isinstance(column, TextColumn) and place not in shown else column
            for place, column in enumerate(self.columns)
        )
        return replace(self, columns=tuple(columns))

    def name_hashes(self, names: Sequence[str]) -> list[int]:
        """The feature that each of these actions' names is, in a catalogue with this encoder."""
        return [hash_name(f"={name}") for name in names]

    def going_on_with(self, features: Features) -> "Encoder":
        """The encoder with which a policy goes on learning from a later log that has these features."""
        return self

    def _hashed(self, features: Features) -> SparseRows:
        """Rows with one hashed entry for each column, a gap included."""
        count = len(features)
        indices = np.empty((len(self.columns), count), np.uint32)
        values = np.empty((len(self.columns), count), np.float32)
        for place, column in enumerate(self.columns):
            indices[place], values[place] = column.hashed(features.columns[column.name])
        return SparseRows(np.arange(count + 1) * len(self.columns), indices.T.ravel(), values.T.ravel())

    def _code_matrix(self, features: Features) -> Matrix:
        codes = np.zeros((len(features), len(self.columns) or 1), order="F")

        def fill(place: int) -> None:
            column = self.columns[place]
            codes[:, place] = column.codes(features.columns[column.name])

        map_rows(fill, range(len(self.columns)), len(features))
        return codes

    def _cells(self, features: Features) -> Cells:
        counted = (column for column in self.columns if isinstance(column, NumberColumn))
        numbers = [part for column in counted for part in column.numbers(features.columns[column.name])]
        levels = [c.levels(features.columns[c.name]) for c in self.columns if isinstance(c, TextColumn)]
        return Cells(len(features), numbers, levels, words_of(self.texts, features))

    def _matrix(self, features: Features) -> Matrix:
        if features.sparse is not None and self.indices is not None:
            return _sparse_matrix(features.sparse, self.indices)
        matrix = np.zeros((len(features), self.width))
        start = 0
        for column in self.columns:
            column.write(features.columns[column.name], matrix[:, start : start + column.width])
            start += column.width
        return matrix


def fit_encoder(features: Features, layout: EncodingLayout = "matrix") -> Encoder:
    if features.sparse is not None:
        layout = "matrix" if layout in ("codes", "bins") else layout
        indices = features.sparse.indices[: 0 if layout == "hashed" else None]
        return Encoder((), unique(indices).astype(np.int64), layout)
    free_text = _free_text(features.derived)
    plain = {name: column for name, column in features.columns.items() if name not in free_text}
    columns = tuple(map_rows(lambda name: fit_column(name, plain[name], layout), plain, len(features)))
    encoder = Encoder(columns, None, layout, features.derived)
    if layout in ("bins", "hashed"):
        texts = (WordsColumn.of(name, features, listed=layout == "bins") for name in free_text)
        encoder = replace(encoder, texts=tuple(texts))
    if layout != "bins":
        return encoder
    counted = tuple(column for column in columns if isinstance(column, NumberColumn))
    categories = [column for column in columns if isinstance(column, TextColumn)]
    binning = Binning.of(Encoder(counted)._cells(features).numbers, [c.width + 1 for c in categories])
    timed = timed_features(features.derived)
    unhashed = tuple(line for line, name in enumerate(encoder._lines) if name in timed)
    encoder = replace(encoder, binning=replace(binning, unhashed=unhashed))
    sample = features[:: 1 + len(features) // _GAP_ROWS]
    gaps = replace(encoder, columns=counted).count_gaps(sample)
    shares = {name: gaps[name] / len(sample) for name in encoder._codes}
    columns = tuple(replace(column, gaps=shares.get(column.name, column.gaps)) for column in columns)
    return replace(encoder, columns=columns).concealed()


def _free_text(derived: tuple[Derived, ...]) -> list[str]:
    """The features that hold a whole text."""
    return [name for one in derived for name, part in one.names.items() if part == OTHER_WORDS]


def _sparse_matrix(rows: SparseRows, indices: Ints) -> Matrix:
    from scipy.sparse import csr_matrix

    columns = np.searchsorted(indices, rows.indices)
    known = np.append(indices, -1)[columns] == rows.indices
    indptr = np.concatenate(([0], np.cumsum(known)))[rows.indptr]
    values = rows.values[known].astype(np.float64)
    matrix = csr_matrix((values, columns[known], indptr), shape=(len(rows), max(1, len(indices))))
    matrix.sum_duplicates()
    return matrix
