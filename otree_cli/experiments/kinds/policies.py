"""What offline and online experiments share: each measures policies' errors against a reference."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from otree_cli.core.seeds import derive_seed
from otree_cli.experiments.config import Layout
from otree_cli.experiments.kinds.base import Done, Kind, Plan, Row, read_rows
from otree_cli.experiments.variants import Variant
from otree_cli.reports.comparison import Curves, PolicyResults, PolicyRun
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

    @property
    def algorithm(self) -> str:
        return self.variant.id if self.variant else "the reference"

    def __str__(self) -> str:
        return f"{self.algorithm} on {self.dataset} ({self.rows:,} rows, repeat {self.repeat})"

    @property
    def own_seed(self) -> int:
        return derive_seed(self.seed, self.dataset, self.repeat, "learner", self.algorithm)

    def make_policy(self, variant: Variant, action_count: int) -> Any:
        np.random.seed(self.own_seed)  # For a user's policy that draws from NumPy's global stream.
        return variant.make(self.own_seed, action_count)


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
