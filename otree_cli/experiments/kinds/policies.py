"""What offline and online experiments share: each measures policies' errors against a reference."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import listing
from otree_cli.core.seeds import derive_seed
from otree_cli.evaluation.paired import paired_sign
from otree_cli.experiments.config import Layout
from otree_cli.experiments.kinds.base import Done, Kind, Plan, Row, read_rows
from otree_cli.experiments.results import NO_RESULT, CurvePoint, Curves, Ranking, Results, Run, csv_bytes
from otree_cli.experiments.variants import Variant
from otree_cli.reports.text_table import Bold, TextTable
from otree_cli.simulation.dataset import Dataset
from otree_cli.simulation.sources import Generated

OPTIMAL = "the optimal policy"
_ROUNDING = 2.5e-6  # What differences of six-decimal figures may be off by.


@dataclass(frozen=True)
class Cell:
    """With no `variant`, the cell measures the reference."""

    seed: int
    dataset: str
    checksum: str
    repeat: int
    rows: int
    variant: Variant | None

    def __str__(self) -> str:
        return f"{self.algorithm} on {self.dataset} ({self.rows:,} rows, repeat {self.repeat})"

    @property
    def algorithm(self) -> str:
        return self.variant.id if self.variant else "the reference"

    @property
    def own_seed(self) -> int:
        return derive_seed(self.seed, self.dataset, self.repeat, "learner", self.algorithm)

    def make_policy(self, variant: Variant, action_count: int) -> Any:
        np.random.seed(self.own_seed)  # For a user's policy that draws from NumPy's global stream.
        return variant.make(self.own_seed, action_count)


@dataclass(frozen=True)
class PolicyRun(Run):
    """One cell. An online run has a `curve` of (rounds, error so far)."""

    rows: int
    repeat: int
    error: float
    regret: float
    fit_seconds: float = 0.0
    predict_seconds: float = 0.0
    curve: Sequence[Sequence[float]] = ()
    cell = property(attrgetter("dataset", "rows", "repeat"))
    figure = property(attrgetter("error"))
    order = ("dataset", "rows", "algorithm", "repeat")


_Column = list[list[PolicyRun]]
"""The runs behind a mean, in a list for each data set."""


@dataclass(frozen=True)
class PolicyResults(Results[PolicyRun]):
    online: bool = False
    merged: bool = False
    """Then an algorithm with no runs on a data set was not tried there, and did not fail."""
    stored_curves: Curves = field(default_factory=dict)
    """By data set and algorithm, for runs that were read from files, which keep only mean curves."""

    @cached_property
    def groups(self) -> dict[tuple[str, str, int], list[PolicyRun]]:
        return self.grouped("dataset", "algorithm", "rows")

    @property
    def columns(self) -> list[str]:
        """Online, the settings of a sweep share one column, which shows the best."""
        names = (self.sweeps[a].group if self.online and a in self.sweeps else a for a in self.algorithms)
        return list(dict.fromkeys(names))

    def sizes(self, dataset: str) -> list[int]:
        return sorted({rows for name, _, rows in self.groups if name == dataset})

    @property
    def has_several_sizes(self) -> bool:
        return any(len(self.sizes(dataset)) > 1 for dataset in self.datasets)

    def repeats(self, dataset: str, column: str, rows: int | None = None) -> list[PolicyRun]:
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

    def csv_files(self) -> dict[str, bytes]:
        summary = [
            (*key, len(runs), *mean_and_error(errors(runs)), *mean_and_error([run.regret for run in runs]))
            for key, runs in self.groups.items()
        ]
        header = "dataset algorithm rows repeats error error_se regret regret_se"
        files = {
            "runs.csv": self._runs_csv("dataset algorithm rows repeat error regret"),
            "summary.csv": csv_bytes(header, summary),
            "timings.csv": self._runs_csv("dataset algorithm rows repeat fit_seconds predict_seconds"),
        }
        if self.online:
            points = [(*key[:2], *point) for key in self.groups for point in self.curve(*key[:2])]
            files["curves.csv"] = csv_bytes("dataset algorithm rounds repeats error error_se", points)
        return files

    def _tables(self) -> list[TextTable]:
        test = "a paired t-test at 5%"
        if any(dataset.overlap for dataset in self.sets.values()):
            test += ", corrected for overlapping splits (Nadeau and Bengio 2003)"
        caption = f"{self.method} Mean ± standard error; the best is in bold"
        standings = []
        if len(self.columns) > 1 and self.compared:
            standings.append(self.ranking().row())
        if len(self.columns) > 1 and any(run.repeat for run in self.runs):  # One repeat allows no test.
            standings.append(self._records(self._sign))
            caption += f", with all that tie with it by {test}."
            caption += f" Wins, ties and losses count data sets, against {self.focus}, by the same test"
        caption += "."
        if self.has_several_sizes:
            caption += " The last rows use each set's largest log."
        if self.compared != self.datasets:
            caption += " Means and ranks leave out the data sets that some algorithm was not run on."
        swept = [column for column in self.columns if column not in self.algorithms]
        bests = [runs[0] for c in swept for dataset in self.datasets if (runs := self.repeats(dataset, c))]
        if best := ", ".join(f"{run.algorithm} on {run.dataset}" for run in bests):
            caption += f" A sweep is shown at its best setting, chosen on these same runs: {best}."
        regret = f"Regret is the error minus that of {self._references()}, on the same rows."
        return [self._table("error", caption, standings), self._table("regret", regret, [])]

    def _table(self, measure: str, caption: str, standings: list[list[str]]) -> TextTable:
        def measured(runs: list[PolicyRun]) -> tuple[float, float]:
            return mean_and_error([getattr(run, measure) for run in runs] or [math.nan])

        header = ["data set", "rows", *self.columns]
        rows = []
        for dataset in self.datasets:
            for size in self.sizes(dataset):
                cells = [self.repeats(dataset, column, size) for column in self.columns]
                spelled = self._spell_row(list(map(measured, cells)), [[runs] for runs in cells])
                rows.append([dataset, f"{size:,}", *spelled])
        if len(self.compared) > 1:
            columns = [[self.repeats(dataset, c) for dataset in self.compared] for c in self.columns]
            means = [(float(np.mean([measured(runs)[0] for runs in column])), math.nan) for column in columns]
            standings = [["mean", *self._spell_row(means, columns)], *standings]
        footer = [[label, "", *figures] for label, *figures in standings]
        if not self.has_several_sizes:
            for row in (header, *rows, *footer):
                del row[1]
        labels = len(header) - len(self.columns)
        return TextTable(f"Mean {measure} in {self.name}", header, rows, footer, caption, labels)

    def _spell_row(self, means: Sequence[tuple[float, float]], columns: Sequence[_Column]) -> list[str]:
        """With the best and its ties in bold."""
        cells = [NO_RESULT if self.merged and math.isnan(pair[0]) else spell_mean(*pair) for pair in means]
        if len(means) == 1:
            return cells
        found = [number for number, (mean, _) in enumerate(means) if not math.isnan(mean)]
        best = min(found, key=lambda number: round(means[number][0], 5), default=0)
        for number in found:
            level = round(means[number][0], 3) == round(means[best][0], 3)
            gaps, overlap = self._gaps(columns[number], columns[best])
            if level or (len(gaps) > 1 and paired_sign(gaps, overlap) <= 0):
                cells[number] = Bold(cells[number])
        return cells

    def _gaps(self, own: _Column, other: _Column) -> tuple[Floats, float]:
        """For each repeat that all have, the mean gap in error over the data sets; and their overlap."""
        by_repeat = [{run.repeat: run.error for run in runs} for runs in own + other]
        shared = sorted(set(by_repeat[0]).intersection(*by_repeat))
        if not shared:
            return np.zeros(0), 0.0
        table = np.array([[errors[repeat] for repeat in shared] for errors in by_repeat])
        overlap = float(np.mean([self.sets[runs[0].dataset].overlap for runs in own]))
        return (table[: len(own)] - table[len(own) :]).mean(axis=0), overlap

    def _sign(self, dataset: str, column: str, rival: str) -> int | None:
        gaps, overlap = self._gaps([self.repeats(dataset, column)], [self.repeats(dataset, rival)])
        return paired_sign(gaps, overlap) if len(gaps) else None

    def _references(self) -> str:
        users: dict[str, list[str]] = {}
        for name, dataset in self.sets.items():
            users.setdefault(dataset.reference, []).append(name)
        if len(users) == 1:
            return next(iter(users))
        return " or ".join(f"{reference} ({listing(names, 3)})" for reference, names in users.items())


def errors(runs: Iterable[PolicyRun]) -> Floats:
    return np.array([run.error for run in runs])


def mean_and_error(values: Sequence[float] | Floats) -> tuple[float, float]:
    """The mean and its standard error, which is NaN for a single value."""
    array = np.asarray(values)
    error = float(array.std(ddof=1) / math.sqrt(len(array))) if len(array) > 1 else math.nan
    return float(array.mean()), error


def spell_mean(mean: float, error: float) -> str:
    if math.isnan(mean):
        return "failed"
    value = f"{round(mean, 3) + 0.0:.3f}"
    return value if math.isnan(error) else f"{value} ± {error:.3f}"


class PolicyKind(Kind):
    results_class = PolicyResults

    def grid(self, plan: Plan) -> list[tuple[Variant | None, int]]:
        """Each variant and the reference, with each repeat."""
        return [(v, repeat) for v in [*plan.variants, None] for repeat in range(plan.config.repeats)]

    def turn(self, cell: Cell) -> tuple[object, ...]:
        """The largest go first, so that no core is left with one at the end. A repeat's go together."""
        return (-cell.rows, cell.dataset, cell.repeat)

    def runs(self, plan: Plan, done: Done, layout: Layout) -> Iterator[PolicyRun]:
        references = {(c.dataset, c.rows, c.repeat): found["error"] for c, found in done if c.variant is None}
        for cell, outcome in done:
            if cell.variant is None:
                continue
            source = plan.sources[cell.dataset]
            dataset = layout.datasets[cell.dataset]
            if isinstance(source, Generated):
                dataset.reference = OPTIMAL
            else:
                dataset.reference = f"{self.reference(source)} given the full labels"
                if self.overlapping:
                    dataset.overlap = cell.test_rows / (len(source) - cell.test_rows)
            regret = outcome["error"] - references.get((cell.dataset, cell.rows, cell.repeat), math.nan)
            yield PolicyRun(cell.dataset, cell.algorithm, cell.rows, cell.repeat, regret=regret, **outcome)

    @abstractmethod
    def reference(self, source: Dataset) -> str:
        """The learner that regret on this labelled data is measured against."""

    def results(self, layout: Layout, runs: list[PolicyRun], curves: Curves) -> PolicyResults:
        sweeps = {name: entry for name, entry in layout.algorithms.items() if entry.group}
        results = cast(PolicyResults, super().results(layout, runs, curves))
        return replace(results, sweeps=sweeps, online=self.online, merged=layout.merged, stored_curves=curves)

    def read_run(self, row: Row, layout: Layout) -> PolicyRun:
        return PolicyRun(*_key(row), float(row["error"]), number(row["regret"]))

    def read_runs(self, folder: Path, layout: Layout) -> list[PolicyRun]:
        def timing(row: Row) -> tuple[object, tuple[float, float]]:
            return _key(row), (number(row["fit_seconds"]), number(row["predict_seconds"]))

        timings = folder / "timings.csv"
        seconds = dict(read_rows(timings, timing)) if timings.exists() else {}
        runs = []
        for run in super().read_runs(folder, layout):
            key = (run.dataset, run.algorithm, run.rows, run.repeat)
            fit, predict = seconds.get(key, (math.nan, math.nan))
            runs.append(replace(run, fit_seconds=fit, predict_seconds=predict))
        return runs

    def reconcile(self, runs: list[PolicyRun]) -> list[PolicyRun]:
        """Another release's reference may have erred differently. Each log keeps the first that is known."""
        references: dict[object, float] = {}
        for position, run in enumerate(runs):
            if not math.isnan(own := run.error - run.regret):
                reference = references.setdefault(run.cell, own)
                if abs(reference - own) > _ROUNDING:
                    runs[position] = replace(run, regret=run.error - reference)
        return runs


def _key(row: Row) -> tuple[str, str, int, int]:
    return row["dataset"], row["algorithm"], int(row["rows"]), int(row["repeat"])


def number(cell: str) -> float:
    return float(cell) if cell else math.nan
