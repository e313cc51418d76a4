"""The results of a bounds experiment: its CSV files, its table and its figures."""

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


@dataclass(frozen=True)
class BoundResults:
    name: str
    note: str
    runs: list[BoundRun]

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

    def figure_files(self) -> dict[str, bytes]:
        from otree_cli.reports.canvas import legend, panels, render, style

        by_algorithm = self.grouped(lambda run: run.algorithm)
        scatter, axes = panels(list(by_algorithm))
        marks = {}
        for panel, runs in zip(axes, by_algorithm.values(), strict=True):
            (marks["regret = bound"],) = panel.plot([1e-4, 1], [1e-4, 1], color="grey", linewidth=0.8)
            for number, case in enumerate(CASES):
                points = [
                    (run.bound, run.policy_regret) for run in runs if run.case == case and run.ratio > 0
                ]
                (marks[case],) = panel.plot(
                    *np.reshape(points, (-1, 2)).T, linestyle="", alpha=0.5, **style(number)
                )
            panel.set(
                xscale="log",
                yscale="log",
                xlim=(1e-4, 50),
                ylim=(1e-4, 2),
                xlabel="bound",
                ylabel="policy regret",
            )
        legend(scatter, marks)

        trained = self.grouped(lambda run: (run.algorithm, run.actions, run.rows))
        sizes, counts = (
            sorted({run.rows for run in self.runs} - {0}),
            sorted({run.actions for run in self.runs}),
        )
        shown = sorted({counts[0], counts[len(counts) // 2], counts[-1]})
        curves, axes = panels([f"{count} actions" for count in shown])
        lines = {}
        for panel, count in zip(axes, shown, strict=True):
            for number, name in enumerate(by_algorithm):
                means = [
                    np.mean([run.policy_regret for run in trained.get((name, count, size), [])])
                    for size in sizes
                ]
                (lines[name],) = panel.plot(sizes, means, **style(number))
            panel.set(xscale="log", ylim=(0, None), xlabel="rows in the log", ylabel="mean policy regret")
        legend(curves, lines)
        return {"bounds.png": render(scatter, self.note), "learning-curve.png": render(curves, self.note)}


def _largest(runs: list[BoundRun]) -> str:
    return f"{max(run.ratio for run in runs):.3f}" if runs else "failed"
