"""What the results of every kind of experiment share: one interface, selection, ranks and CSV files."""

import io
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from pydantic import BaseModel

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import check_choice
from otree_cli.evaluation.distributions import range_quantile
from otree_cli.io.csv_writing import CsvWriter
from otree_cli.reports.text_table import TextTable, table_files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NO_RESULT = "n/a"
CurvePoint = tuple[int, int, float, float]
"""Rounds, repeats, and the measure's mean so far with its standard error."""
Curves = dict[tuple[str, str, str], list[CurvePoint]]
"""Mean curves by measure, data set and algorithm."""
_TIE = 1.5e-6
"""Result files have six decimals. Figures that near are tied, so that a redrawn table has the same ranks."""


@dataclass(frozen=True)
class Run:
    """One row of runs.csv. `dataset` is empty in an experiment that has none."""

    dataset: str
    algorithm: str
    cell: ClassVar[Any]
    """The key that the runs of all algorithms on one log share."""
    measurement: ClassVar[Any]
    """The run's main measurement. Two runs of one algorithm in one cell agree on it."""
    order: ClassVar[tuple[str, ...]]
    """The fields by which runs.csv is sorted."""

    def sort_key(self, dataset: int, algorithm: int) -> list[int]:
        """The run's place in runs.csv, given the places of its data set and its algorithm."""
        values = vars(self) | {"dataset": dataset, "algorithm": algorithm}
        return [values[name] for name in self.order]


R = TypeVar("R", bound=Run)


class AlgorithmLayout(BaseModel):
    name: str
    settings: str
    group: str = ""
    """The name of the sweep that this algorithm is a setting of, if any."""
    swept: dict[str, Any] = {}


class ReplayLayout(BaseModel):
    rounds: int
    """How many events a run is expected to keep."""
    range: tuple[float, float]
    overlap: float
    """The share of the log that a run keeps, and so has in common with another by chance."""


class DatasetLayout(BaseModel):
    protocol: dict[str, str]
    """The settings that decide the splits and logs. Runs can be paired only if they agree on these."""
    reference: str = ""
    overlap: float = 0.0
    ips_rmse: float = 0.0
    group: str = ""
    """The data set, if this is one point of a sweep over its logs."""
    swept: dict[str, Any] = {}
    costs: bool = False
    units: bool = False
    """Whether its rewards are in units of its own, so that tables show them in place of errors."""
    replay: ReplayLayout | None = None
    skipped: list[str] = []
    """The algorithms that cannot run on it."""
    logger_errors: list[float] = []
    """The logging policy's error in each repeat."""


@dataclass(frozen=True)
class Results(ABC, Generic[R]):
    name: str
    method: str
    """A sentence on how the figures were measured."""
    note: str
    algorithms: list[str]
    sets: dict[str, DatasetLayout]
    runs: list[R]
    against: str | None = None
    sweeps: dict[str, AlgorithmLayout] = field(default_factory=dict)
    algorithm_noun: ClassVar[str] = "algorithm"
    """The word for what is compared, in messages and in runs.csv."""
    default_baseline: ClassVar[str] = "offset"

    @cached_property
    def datasets(self) -> list[str]:
        """The data sets that have runs, in order."""
        with_runs = self.grouped("dataset")
        return [name for name in self.sets if name in with_runs]

    @property
    def columns(self) -> list[str]:
        return self.algorithms

    @property
    def baseline(self) -> str:
        """The column that the others are compared with."""
        default = self.default_baseline if self.default_baseline in self.algorithms else self.columns[0]
        return self.against or default

    def grouped(self, *fields: str) -> dict[Any, list[R]]:
        """The runs by the value of one field, or by a tuple of several."""
        key = attrgetter(*fields)
        groups = defaultdict(list)
        for run in self.runs:
            groups[key(run)].append(run)
        return dict(groups)

    def select(self, algorithms: Sequence[str], datasets: Sequence[str], against: str | None) -> Self:
        """The results of these algorithms and data sets, in this order. An empty list means all.

        A sweep's name stands for all its settings. `against` is the baseline. An unknown name is an error.
        """
        members = {name: [name] for name in self.algorithms}
        for name, point in self.sweeps.items():
            members.setdefault(point.group, []).append(name)
        for name in algorithms:
            check_choice("algorithm", name, members)
        for name in datasets:
            check_choice("data set", name, set_names(self.sets))
        names = [*dict.fromkeys(member for name in algorithms or self.algorithms for member in members[name])]
        sets = {
            n: layout
            for name in datasets or self.sets
            for n, layout in self.sets.items()
            if name in (n, layout.group)
        }
        sweeps = {name: point for name, point in self.sweeps.items() if name in names}
        runs = [run for run in self.runs if run.algorithm in names and (not datasets or run.dataset in sets)]
        chosen = replace(self, algorithms=names, sets=sets, runs=runs, against=against, sweeps=sweeps)
        if against is not None:
            groups = (point.group for point in sweeps.values())
            check_choice(f"{self.algorithm_noun} to compare with", against, [*names, *groups])
        return chosen

    def tables(self) -> list[TextTable]:
        return self._tables() if self.runs else []

    def table_files(self) -> dict[str, bytes]:
        return table_files(self.name, self.note, self.tables())

    def figure_files(self, notify: Callable[[str], None]) -> dict[str, bytes]:
        from otree_cli.reports.canvas import paper_files, paper_style

        with paper_style():
            return paper_files(self._figures(), self.note, notify) if self.runs else {}

    @abstractmethod
    def csv_files(self) -> dict[str, bytes]: ...

    @abstractmethod
    def _tables(self) -> list[TextTable]: ...

    @abstractmethod
    def _figures(self) -> dict[str, "Figure"]:
        """The figures by file name. Matplotlib is slow to import, so only code that draws imports it."""


def set_names(sets: Mapping[str, DatasetLayout]) -> list[str]:
    """The names that select data sets. A set's name stands for all points of a sweep over its logs."""
    return [*dict.fromkeys(layout.group or name for name, layout in sets.items()), *sets]


def csv_bytes(header: str, rows: Iterable[Sequence[object]]) -> bytes:
    """A CSV file with the columns that `header` lists. A row's cells beyond those are dropped."""
    text = io.StringIO()
    cells = [[_spell(cell) for cell in row] for row in rows]
    CsvWriter(text).write({name: [row[n] for row in cells] for n, name in enumerate(header.split())})
    return text.getvalue().encode()


def runs_csv(header: str, runs: Iterable[Run]) -> bytes:
    return csv_bytes(header, map(attrgetter(*header.split()), runs))


def _spell(cell: object) -> str:
    if isinstance(cell, float):
        return "" if math.isnan(cell) else f"{round(cell, 6) + 0.0:.6f}"
    return str(cell)


@dataclass(frozen=True)
class Ranking:
    """Mean ranks over data sets, and which of them differ (Demšar 2006).

    `scores` has a row for each data set and a column for each name. Lower is better.
    """

    names: list[str]
    scores: Floats

    @property
    def ranks(self) -> Floats:
        """Each name's mean rank over the data sets. Tied scores share the mean of their ranks."""
        scores = self.scores[:, :, None]
        rivals = self.scores[:, None, :]
        beaten = (rivals < scores - _TIE).sum(axis=2)
        beats = (scores < rivals - _TIE).sum(axis=2)
        return np.asarray(((len(self.names) + 1 + beaten - beats) / 2).mean(axis=0))

    @property
    def critical_difference(self) -> float:
        """The least gap between two mean ranks that Nemenyi's test finds at 5%."""
        datasets, count = self.scores.shape
        spread = math.sqrt(count * (count + 1) / (12 * datasets))
        return range_quantile(0.95, count) * spread

    def row(self) -> list[str]:
        return ["mean rank", *(f"{rank:.2f}" for rank in self.ranks)]

    def groups(self) -> list[tuple[float, float]]:
        """The best and worst rank of each largest group in which no two differ."""
        ranks = np.sort(self.ranks)
        gap = self.critical_difference
        groups = []
        reached = 0
        for first, rank in enumerate(ranks):
            last = int(np.searchsorted(ranks, rank + gap)) - 1
            if last > max(first, reached):
                groups.append((float(rank), float(ranks[last])))
                reached = last
        return groups
