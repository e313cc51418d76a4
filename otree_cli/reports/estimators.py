"""The results of an estimators experiment: its CSV files and its tables."""

import math
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.evaluation.paired import paired_sign
from otree_cli.reports.results import NO_RESULT, Ranking, Results, Run, csv_bytes
from otree_cli.reports.text_table import Bold, TextTable


@dataclass(frozen=True)
class EstimatorRun(Run):
    """One estimator on one log. `covered` is whether its 95% interval holds the truth."""

    repeat: int
    truth: float
    estimate: float
    covered: bool
    cell = property(attrgetter("dataset", "repeat"))
    figure = property(attrgetter("estimate"))
    order = ("dataset", "algorithm", "repeat")


class EstimatorResults(Results[EstimatorRun]):
    contestant = "estimator"
    default_focus = "dr"

    @cached_property
    def groups(self) -> dict[tuple[str, str], list[EstimatorRun]]:
        return self.grouped("dataset", "algorithm")

    def misses(self, dataset: str, estimator: str) -> Floats:
        """The estimate minus the truth, for each log in order."""
        return np.array([run.estimate - run.truth for run in self.groups.get((dataset, estimator), [])])

    def measure(self, name: str, dataset: str, estimator: str) -> float:
        """`bias`, `rmse` or `coverage`."""
        if not len(misses := self.misses(dataset, estimator)):
            return math.nan
        if name == "coverage":
            return float(np.mean([run.covered for run in self.groups[dataset, estimator]]))
        return float(misses.mean()) if name == "bias" else math.sqrt((misses**2).mean())

    def sign(self, dataset: str, estimator: str, rival: str) -> int | None:
        """-1 if the estimator's squared error is below its rival's on the logs that both had, 1 if above."""
        own = self.misses(dataset, estimator)
        other = self.misses(dataset, rival)
        shared = min(len(own), len(other))
        return paired_sign(own[:shared] ** 2 - other[:shared] ** 2, 0.0) if shared else None

    def ranking(self) -> Ranking:
        rmse = np.array([[self.measure("rmse", name, a) for a in self.algorithms] for name in self.datasets])
        return Ranking(self.algorithms, rmse[~np.isnan(rmse).any(axis=1)])

    def csv_files(self) -> dict[str, bytes]:
        summary = [
            (*key, len(runs), *(self.measure(name, *key) for name in ("bias", "rmse", "coverage")))
            for key, runs in self.groups.items()
        ]
        runs = ((r.dataset, r.algorithm, r.repeat, r.truth, r.estimate, int(r.covered)) for r in self.runs)
        return {
            "runs.csv": csv_bytes("dataset estimator repeat truth estimate covered", runs),
            "summary.csv": csv_bytes("dataset estimator repeats bias rmse coverage", summary),
        }

    def _tables(self) -> list[TextTable]:
        ranking = self.ranking()
        ranked = len(self.algorithms) > 1 and len(ranking.scores) > 0
        standings = [ranking.row(), self._records(self.sign)] if ranked else []
        caption = (
            f"{self.method} The best is in bold, with all that a paired t-test at 5% on the squared "
            f"errors cannot tell from it. Wins, ties and losses count data sets, against {self.focus}."
        )
        return [
            self._table("RMSE", caption, standings),
            self._table("Bias", "The mean estimate minus the true error.", []),
            self._table("Coverage", "The share of logs on which the 95% interval holds the true error.", []),
        ]

    def _table(self, title: str, caption: str, footer: list[list[str]]) -> TextTable:
        rows = [[dataset, *self._cells(title.lower(), dataset)] for dataset in self.datasets]
        return TextTable(f"{title} in {self.name}", ["data set", *self.algorithms], rows, footer, caption)

    def _cells(self, measure: str, dataset: str) -> list[str]:
        values = {name: self.measure(measure, dataset, name) for name in self.algorithms}
        found = {name: value for name, value in values.items() if not math.isnan(value)}
        best = min(found, key=found.__getitem__)
        cells = []
        for name, value in values.items():
            ties = measure == "rmse" and len(found) > 1 and self.sign(dataset, name, best) == 0
            if ties and len(self.groups[dataset, name]) == 1:  # One log allows no test.
                ties = value == found[best]
            cell = f"{round(value, 3) + 0.0:.3f}" if name in found else NO_RESULT
            cells.append(Bold(cell) if ties else cell)
        return cells
