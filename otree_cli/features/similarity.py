"""The logged actions' features, and the weights that express a new action as a blend of those actions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError, listing
from otree_cli.features.columns import read_labels, read_numbers
from otree_cli.io.nested import Cells, without_position
from otree_cli.io.spelling import fold_name, label_key
from otree_cli.io.table import Table

_OWN_VARIANCE = 1.0
_HALF_TRUSTED_ROWS = 100.0
"""An action's score departs from what its features say by a variance of `1 + 100 / rows`, where one feature's
effect has a variance of 1. On simulated news, a third or three times either number did about as well."""
_MOST_BLENDED = 300
"""Only so many of the commonest actions are blended, as the work grows with the cube of their number."""
_Term: TypeAlias = tuple[str, float | str | None]
"""A feature's name with a category, or with None for its number."""


@dataclass(frozen=True)
class ActionSimilarity:
    """Each of a policy's first actions, in its order: the latest features, and how often it was logged."""

    features: tuple[tuple[tuple[str, Any], ...], ...]
    """Pairs of a flat name and a value."""
    counts: tuple[float, ...]

    @classmethod
    def of(cls, features: Sequence[Cells], counts: Sequence[float]) -> Self | None:
        """None if no logged action has features."""
        similarity = cls(tuple(tuple(cells.items()) for cells in features), tuple(counts))
        return similarity if len(similarity.blended) else None

    @cached_property
    def blended(self) -> Ints:
        """The numbers of the actions that a blend is made of."""
        counts = np.array(self.counts) * [bool(pairs) for pairs in self.features]
        commonest = np.argsort(-counts, kind="stable")[:_MOST_BLENDED]
        return commonest[: np.count_nonzero(counts > 0)]

    def weights(self, cells: Cells) -> Floats:
        """The weight of each `blended` action's score in that of an action with these features."""
        return self._regression.weights(cells)

    def read(self, table: Table) -> list[Cells]:
        """Each row's features. Those that the logged actions had as numbers are read as numbers."""
        logged = dict.fromkeys(name for name, _ in self._regression.columns)
        given = {fold_name(spelled) for name in table.columns for spelled in (name, without_position(name))}
        if given.isdisjoint(logged):
            names = listing(map(repr, logged))
            raise InputError(f"{table.source} has none of the logged actions' features: {names}.")
        rows: list[Cells] = [{} for _ in range(len(table))]
        for name in table.columns:
            values: list[Any]
            if (fold_name(name), None) in self._regression.columns:
                values = [None if np.isnan(number) else number for number in read_numbers(table, name)]
            else:
                labels = read_labels(table, name)
                values = [labels.names[code] if code >= 0 else None for code in labels.codes]
            for cells, value in zip(rows, values, strict=True):
                cells[name] = value
        return rows

    def is_sound(self, action_count: int) -> bool:
        fits = len(self.features) == len(self.counts) <= action_count
        return fits and bool(np.isfinite(self.weights({})).all())

    @cached_property
    def _regression(self) -> "_Regression":
        features = [dict(self.features[action]) for action in self.blended]
        return _Regression(features, np.array(self.counts)[self.blended])

    def __getstate__(self) -> dict[str, object]:
        return {part.name: getattr(self, part.name) for part in fields(self)}


class _Regression:
    """A Gaussian process with a linear kernel and an unknown mean (ordinary kriging).

    With `P = inv(X @ X.T + diag(noise))`, the weights for features `x` are `w = P @ X @ x`, plus
    `1 - sum(w)` times those of the mean, `P @ 1 / sum(P)`. So features that no action had give the mean.
    """

    def __init__(self, features: Sequence[Cells], counts: Floats) -> None:
        actions = list(map(_terms, features))
        terms = dict.fromkeys(term for action in actions for term in action)
        self.columns = {term: column for column, term in enumerate(terms)}
        self._is_number = np.array([category is None for _, category in terms], bool)
        raw = np.array(list(map(self._raw, actions)))
        numbers = raw[:, self._is_number]
        self._lowest = np.nanmin(numbers, axis=0)
        self._highest = np.nanmax(numbers, axis=0)
        self._centres = np.nanmean(numbers, axis=0).clip(self._lowest, self._highest)
        variances = np.nanmean((numbers - self._centres) ** 2, axis=0)
        self._scales = _scales([name for name, category in terms if category is None], variances)
        self._known = np.array(list(map(self._standardised, raw)))
        noise = _OWN_VARIANCE + _HALF_TRUSTED_ROWS / counts
        self._precision = np.linalg.inv(self._known @ self._known.T + np.diag(noise))
        self._of_mean = self._precision.sum(axis=1) / self._precision.sum()

    def weights(self, cells: Cells) -> Floats:
        row = self._standardised(self._raw(_terms(cells)))
        weights = self._precision @ (self._known @ row)
        return np.asarray(weights + (1 - weights.sum()) * self._of_mean)

    def _raw(self, terms: Mapping[_Term, float]) -> Floats:
        """The value in each column, with NaN for a missing number."""
        row = np.where(self._is_number, np.nan, 0.0)
        for term in terms.keys() & self.columns.keys():
            row[self.columns[term]] = terms[term]
        return row

    def _standardised(self, raw: Floats) -> Floats:
        """A number is held within the logged range, so that a far one cannot give an absurd score."""
        numbers = raw[self._is_number].clip(self._lowest, self._highest)
        row = raw.copy()
        row[self._is_number] = np.nan_to_num((numbers - self._centres) / self._scales)
        return row


def _terms(cells: Cells) -> dict[_Term, float]:
    """Numbers as they are, and each feature's set of categories as a vector of length 1."""
    terms: dict[_Term, float] = {}
    sets: dict[str, list[float | str]] = defaultdict(list)
    for name, value in cells.items():
        if isinstance(value, int | float | np.number | np.bool_):
            terms[fold_name(name), None] = float(value)
        else:
            words = value if isinstance(value, tuple | list) else [value]
            sets[without_position(fold_name(name))] += [label_key(str(word)) for word in words]
    for name, categories in sets.items():
        size = len(set(categories))
        terms |= {(name, category): size**-0.5 for category in categories}
    return terms


def _scales(names: Sequence[str], variances: Floats) -> Floats:
    """Each number's standard deviation. A vector's items share their total, so it counts as one feature."""
    vectors = np.unique([without_position(name) for name in names], return_inverse=True)[1]
    totals = np.bincount(vectors, variances)[vectors]
    return np.sqrt(np.where(totals > 0, totals, 1))
