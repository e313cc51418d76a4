"""The results of an offline or online experiment, and their CSV files."""

import io
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.io.writing import CsvWriter
from otree_cli.reports.ranking import Ranking

NO_RESULT = "n/a"
CurvePoint = tuple[int, int, float, float]
"""Rounds, repeats, and the mean error so far with its standard error."""


@dataclass(frozen=True)
class Run:
    """One cell. An online run has a `curve` of (rounds, error so far)."""

    dataset: str
    algorithm: str
    rows: int
    repeat: int
    error: float
    regret: float
    fit_seconds: float = 0.0
    predict_seconds: float = 0.0
    curve: Sequence[Sequence[float]] = ()

    @property
    def cell(self) -> tuple[object, ...]:
        """What the runs of all algorithms on one log share."""
        return (self.dataset, self.rows, self.repeat)


@dataclass(frozen=True)
class SweepPoint:
    """One setting of a swept algorithm."""

    group: str
    settings: dict[str, object]


@dataclass(frozen=True)
class Results:
    name: str
    online: bool
    method: str
    """A sentence on how the errors were measured."""
    note: str
    algorithms: list[str]
    references: dict[str, str]
    """Each data set, in order, and what its regret is measured against."""
    overlaps: dict[str, float]
    """Each data set's test rows over its training rows, or 0 where repeats share no test rows."""
    sweeps: dict[str, SweepPoint]
    runs: list[Run]
    against: str | None = None
    merged: bool = False
    """Then an algorithm with no runs on a data set was not tried there, and did not fail."""
    stored_curves: dict[tuple[str, str], list[CurvePoint]] = field(default_factory=dict)
    """By data set and algorithm, for runs that were read from files, which keep only mean curves."""

    @cached_property
    def groups(self) -> dict[tuple[str, str, int], list[Run]]:
        """The repeats of each (data set, algorithm, rows)."""
        groups = defaultdict(list)
        for run in self.runs:
            groups[run.dataset, run.algorithm, run.rows].append(run)
        return dict(groups)

    @property
    def datasets(self) -> list[str]:
        return [dataset for dataset in self.references if self.sizes(dataset)]

    @property
    def focus(self) -> str:
        """The algorithm that the others are compared with."""
        return self.against or ("offset" if "offset" in self.algorithms else self.columns[0])

    @property
    def columns(self) -> list[str]:
        """Online, the settings of a sweep share one column, which shows the best."""
        names = (self.sweeps[a].group if self.online and a in self.sweeps else a for a in self.algorithms)
        return list(dict.fromkeys(names))

    def sizes(self, dataset: str) -> list[int]:
        return sorted({rows for name, _, rows in self.groups if name == dataset})

    def repeats(self, dataset: str, column: str, rows: int | None = None) -> list[Run]:
        """The runs behind one cell of a table, by default at the largest log size."""
        rows = rows or self.sizes(dataset)[-1]
        members = [a for a, point in self.sweeps.items() if point.group == column] or [column]
        found = [runs for member in members if (runs := self.groups.get((dataset, member, rows)))]
        return min(found, key=lambda runs: errors(runs).mean(), default=[])

    def curve(self, dataset: str, algorithm: str) -> list[CurvePoint]:
        if (dataset, algorithm) in self.stored_curves:
            return self.stored_curves[dataset, algorithm]
        return [
            (int(point[0][0]), len(point), *mean_and_error([error for _, error in point]))
            for point in zip(*(run.curve for run in self.repeats(dataset, algorithm)), strict=True)
        ]

    @property
    def compared(self) -> list[str]:
        """The data sets that count toward means and ranks."""
        return [d for d in self.datasets if not self.merged or all(self.repeats(d, c) for c in self.columns)]

    def ranking(self) -> Ranking:
        """At each set's largest log. An algorithm that failed comes last."""
        grid = [self.repeats(dataset, column) for dataset in self.compared for column in self.columns]
        means = [errors(runs).mean() if runs else math.inf for runs in grid]
        return Ranking(self.columns, np.reshape(means, (-1, len(self.columns))))


def errors(runs: Iterable[Run]) -> Floats:
    return np.array([run.error for run in runs])


def mean_and_error(values: Sequence[float] | Floats) -> tuple[float, float]:
    """The mean and its standard error, which is NaN for a single value."""
    array = np.asarray(values)
    error = float(array.std(ddof=1) / math.sqrt(len(array))) if len(array) > 1 else math.nan
    return float(array.mean()), error


def csv_bytes(header: str, rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    cells = [[_spell(cell) for cell in row] for row in rows]
    CsvWriter(text).write({name: [row[n] for row in cells] for n, name in enumerate(header.split())})
    return text.getvalue().encode()


def csv_files(results: Results) -> dict[str, bytes]:
    cells = [(run, (run.dataset, run.algorithm, run.rows, run.repeat)) for run in results.runs]
    summary = [
        (*key, len(runs), *mean_and_error(errors(runs)), *mean_and_error([run.regret for run in runs]))
        for key, runs in results.groups.items()
    ]
    files = {
        "runs.csv": csv_bytes(
            "dataset algorithm rows repeat error regret", ((*k, r.error, r.regret) for r, k in cells)
        ),
        "summary.csv": csv_bytes("dataset algorithm rows repeats error error_se regret regret_se", summary),
        "timings.csv": csv_bytes(
            "dataset algorithm rows repeat fit_seconds predict_seconds",
            ((*key, run.fit_seconds, run.predict_seconds) for run, key in cells),
        ),
    }
    if results.online:
        points = [(*key[:2], *point) for key in results.groups for point in results.curve(*key[:2])]
        files["curves.csv"] = csv_bytes("dataset algorithm rounds repeats error error_se", points)
    return files


def _spell(cell: object) -> str:
    if isinstance(cell, float):
        return "" if math.isnan(cell) else f"{round(cell, 6) + 0.0:.6f}"
    return str(cell)
