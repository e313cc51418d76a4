"""The results of a bounds experiment: its CSV files and its tables."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from otree_cli.reports.results import csv_bytes
from otree_cli.reports.text_table import TextTable

Key = TypeVar("Key", bound=Hashable)
CASES = ("trained", "wrong", "worst")


@dataclass(frozen=True)
class BoundRun:
    """`ratio` is the policy regret over its bound. `rows` is the log's size, or 0 if nothing was trained."""

    algorithm: str
    theorem: str
    case: str
    actions: int
    rows: int
    repeat: int
    policy_regret: float
    base_regret: float
    bound: float
    ratio: float
    holds: bool

    @property
    def cell(self) -> tuple[object, ...]:
        return (self.case, self.actions, self.rows, self.repeat)


@dataclass(frozen=True)
class BoundResults:
    name: str
    note: str
    runs: list[BoundRun]

    @property
    def algorithms(self) -> list[str]:
        return list(self.grouped(lambda run: run.algorithm))

    def grouped(self, key: Callable[[BoundRun], Key]) -> dict[Key, list[BoundRun]]:
        groups = defaultdict(list)
        for run in self.runs:
            groups[key(run)].append(run)
        return dict(groups)

    def tables(self) -> list[TextTable]:
        by_algorithm = self.grouped(lambda run: run.algorithm)
        by_size = self.grouped(lambda run: (run.actions, run.algorithm))
        sizes = sorted({run.actions for run in self.runs})
        ratios = [[str(k), *(_largest(by_size.get((k, name), [])) for name in by_algorithm)] for k in sizes]
        footer = [
            *(
                [
                    f"{case} only",
                    *(_largest([r for r in runs if r.case == case]) for runs in by_algorithm.values()),
                ]
                for case in CASES
            ),
            ["cases", *(f"{len(runs):,}" for runs in by_algorithm.values())],
            ["breaches", *(str(sum(not run.holds for run in runs)) for runs in by_algorithm.values())],
        ]
        caption = (
            "The largest policy regret over its bound, among trained learners, deliberately wrong ones "
            "and worst cases; all are exact sums. The bounds are (k - 1) times the binary regret for the "
            "Offset Tree, the root of 2k times the squared-error regret for argmax, and 4k times the "
            "binary regret for importance weighting. A breach is a ratio above 1, or a measured base "
            "regret that differs from its closed formula."
        )
        tables = [
            TextTable(
                f"Regret over its bound in {self.name}", ["actions", *by_algorithm], ratios, footer, caption
            )
        ]
        factors = [
            [name, f"{4 * max(run.ratio for run in runs):.2f}k", "4k"]
            for name, runs in by_algorithm.items()
            if runs[0].theorem == "iw"
        ]
        if factors:
            caption = "Policy regret over binary regret, for k actions."
            tables.append(
                TextTable(
                    "The factor of importance weighting",
                    ["algorithm", "largest seen", "bound"],
                    factors,
                    (),
                    caption,
                )
            )
        return tables

    def csv_files(self) -> dict[str, bytes]:
        header = "algorithm case actions rows repeat policy_regret base_regret bound ratio holds"
        summary = [
            (
                *key,
                len(runs),
                *(float(np.mean([getattr(r, name) for r in runs])) for name in header.split()[5:8]),
                max(r.ratio for r in runs),
            )
            for key, runs in self.grouped(
                lambda run: (run.algorithm, run.case, run.actions, run.rows)
            ).items()
        ]
        return {
            "runs.csv": csv_bytes(
                header, ([getattr(run, name) for name in header.split()] for run in self.runs)
            ),
            "summary.csv": csv_bytes(
                "algorithm case actions rows cases policy_regret base_regret bound largest_ratio", summary
            ),
        }


def _largest(runs: list[BoundRun]) -> str:
    return f"{max(run.ratio for run in runs):.3f}" if runs else "failed"
