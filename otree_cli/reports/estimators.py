"""The results of an estimators experiment: its CSV files, its tables and its figures."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.evaluation.paired import paired_sign
from otree_cli.reports.ranking import Ranking
from otree_cli.reports.results import NO_RESULT, csv_bytes
from otree_cli.reports.text_table import Bold, TextTable


@dataclass(frozen=True)
class EstimatorRun:
    """One estimator on one log. `covered` is whether its 95% interval holds the truth."""

    dataset: str
    algorithm: str
    repeat: int
    truth: float
    estimate: float
    covered: bool

    @property
    def cell(self) -> tuple[object, ...]:
        return (self.dataset, self.repeat)


@dataclass(frozen=True)
class EstimatorResults:
    name: str
    method: str
    note: str
    algorithms: list[str]
    ips_rmse: dict[str, float]
    """Each data set, in order, and the closed form of IPS's RMSE on it."""
    runs: list[EstimatorRun]
    against: str | None = None

    @cached_property
    def groups(self) -> dict[tuple[str, str], list[EstimatorRun]]:
        groups = defaultdict(list)
        for run in self.runs:
            groups[run.dataset, run.algorithm].append(run)
        return dict(groups)

    @property
    def datasets(self) -> list[str]:
        return [name for name in self.ips_rmse if any((name, a) in self.groups for a in self.algorithms)]

    @property
    def focus(self) -> str:
        return self.against or ("dr" if "dr" in self.algorithms else self.algorithms[0])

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

    def tables(self) -> list[TextTable]:
        titles = {"rmse": "RMSE", "bias": "Bias", "coverage": "Coverage"}
        captions = {
            "rmse": f"{self.method} The best is in bold, with all that a paired t-test at 5% on the squared "
            f"errors cannot tell from it. Wins, ties and losses count data sets, against {self.focus}.",
            "bias": "The mean estimate minus the true error.",
            "coverage": "The share of logs on which the 95% interval holds the true error.",
        }
        return [
            TextTable(
                f"{title} in {self.name}",
                ["data set", *self.algorithms],
                [[dataset, *self._cells(name, dataset)] for dataset in self.datasets],
                self._standings() if name == "rmse" else (),
                captions[name],
            )
            for name, title in titles.items()
        ]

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

    def figure_files(self, notify: Callable[[str], None]) -> dict[str, bytes]:
        from otree_cli.reports import canvas
        from otree_cli.reports.rank_figure import rank_figures

        with canvas.paper_style():
            figure, (panel,) = canvas.paper_panels([""])
            figure.set_figheight(0.5 + len(self.datasets) * max(0.2, 0.045 * len(self.algorithms)))
            levels = np.arange(len(self.datasets))
            marks = {}
            for number, name in enumerate(self.algorithms):
                rmse = [max(self.measure("rmse", dataset, name), 1e-4) for dataset in self.datasets]
                shift = 0.8 * ((number + 0.5) / len(self.algorithms) - 0.5)
                (marks[name],) = panel.plot(rmse, levels + shift, linestyle="", **canvas.style(number))
            for level in levels[::2]:
                panel.axhspan(level - 0.5, level + 0.5, color="0.94", zorder=0)
            panel.set(xscale="log", xlabel="RMSE of the estimated error", ylim=(len(levels) - 0.5, -0.5))
            canvas.label_log_axis(panel.xaxis)
            panel.set_yticks(levels, [canvas.wrapped(name, 1.1) for name in self.datasets])
            panel.grid(visible=False, axis="y")
            canvas.legend(figure, marks)
            return canvas.paper_files({"rmse": figure} | rank_figures(self.ranking()), self.note, notify)

    def _cells(self, measure: str, dataset: str) -> list[str]:
        values = {name: self.measure(measure, dataset, name) for name in self.algorithms}
        found = {name: value for name, value in values.items() if not math.isnan(value)}
        best = min(found, key=found.__getitem__)
        cells = []
        for name, value in values.items():
            ties = measure == "rmse" and len(found) > 1 and self.sign(dataset, name, best) == 0
            if ties and len(self.groups[dataset, name]) == 1:  # One log allows no test.
                ties = value == found[best]
            cells.append(
                (Bold if ties else str)(f"{round(value, 3) + 0.0:.3f}" if name in found else NO_RESULT)
            )
        return cells

    def _standings(self) -> list[list[str]]:
        ranking = self.ranking()
        if len(self.algorithms) < 2 or not len(ranking.scores):
            return []
        records = []
        for name in self.algorithms:
            signs = [self.sign(dataset, name, self.focus) for dataset in self.datasets]
            records.append("" if name == self.focus else "/".join(str(signs.count(s)) for s in (-1, 0, 1)))
        return [["mean rank", *(f"{rank:.2f}" for rank in ranking.ranks)], ["win/tie/loss", *records]]
