"""The results of a bounds experiment: its CSV files and its tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np

from otree_cli.core.errors import InputError
from otree_cli.reports.results import Results, Run, csv_bytes
from otree_cli.reports.text_table import TextTable

CASES = ("trained", "wrong", "worst")


@dataclass(frozen=True)
class BoundRun(Run):
    """`ratio` is the policy regret over its bound. `rows` is the log's size, or 0 if nothing was trained."""

    theorem: str
    actions: int
    repeat: int
    case: str
    rows: int
    policy_regret: float
    base_regret: float
    bound: float
    ratio: float
    holds: bool
    cell = property(attrgetter("case", "actions", "rows", "repeat"))
    figure = property(attrgetter("ratio"))
    order = ("algorithm", "actions", "repeat")


class BoundResults(Results[BoundRun]):
    def select(self, algorithms: Sequence[str], datasets: Sequence[str], against: str | None) -> Self:
        chosen = super().select(algorithms, (), None)
        if datasets or against:
            raise InputError("A bounds experiment has no data sets, and compares with no algorithm.")
        runs: list[Any] = [run for name in chosen.algorithms for run in self.runs if run.algorithm == name]
        return replace(chosen, runs=runs)

    def csv_files(self) -> dict[str, bytes]:
        keys = "algorithm case actions rows"
        regrets = "policy_regret base_regret bound"
        summary = []
        for key, runs in self.grouped(*keys.split()).items():
            means = [float(np.mean([getattr(run, name) for run in runs])) for name in regrets.split()]
            summary.append((*key, len(runs), *means, max(run.ratio for run in runs)))
        return {
            "runs.csv": self._runs_csv(f"{keys} repeat {regrets} ratio holds"),
            "summary.csv": csv_bytes(f"{keys} cases {regrets} largest_ratio", summary),
        }

    def _tables(self) -> list[TextTable]:
        groups = self.grouped("algorithm")
        ratios = [[str(k), *self._largest(runs)] for k, runs in sorted(self.grouped("actions").items())]
        by_case = self.grouped("case")
        footer = [[f"{case} only", *self._largest(by_case.get(case, []))] for case in CASES]
        footer.append(["cases", *(f"{len(runs):,}" for runs in groups.values())])
        footer.append(["breaches", *(str(sum(not run.holds for run in runs)) for runs in groups.values())])
        caption = (
            "The largest policy regret over its bound, among trained learners, deliberately wrong ones "
            "and worst cases; all are exact sums. The bounds are (k - 1) times the binary regret for the "
            "Offset Tree, the root of 2k times the squared-error regret for argmax, and 4k times the "
            "binary regret for importance weighting. A breach is a ratio above 1, or a measured base "
            "regret that differs from its closed formula."
        )
        title = f"Regret over its bound in {self.name}"
        tables = [TextTable(title, ["actions", *groups], ratios, footer, caption)]
        weighting = {name: runs for name, runs in groups.items() if runs[0].theorem == "iw"}
        factors = [[name, f"{4 * max(r.ratio for r in runs):.2f}k", "4k"] for name, runs in weighting.items()]
        if factors:
            header = ["algorithm", "largest seen", "bound"]
            caption = "Policy regret over binary regret, for k actions."
            tables.append(TextTable("The factor of importance weighting", header, factors, (), caption))
        return tables

    def _largest(self, runs: list[BoundRun]) -> list[str]:
        """Each algorithm's largest ratio among these runs."""
        columns = ([run.ratio for run in runs if run.algorithm == name] for name in self.algorithms)
        return [f"{max(ratios):.3f}" if ratios else "failed" for ratios in columns]
