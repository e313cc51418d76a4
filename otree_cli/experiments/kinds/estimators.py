"""An estimators experiment, after Dudík, Langford and Li (2011).

Part of a set trains a linear classifier, and a ridge model of each action's loss, with full labels. The
classifier's error on the other part is then estimated from many logs of those same rows.
"""

import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import Listener, check_choice, check_number
from otree_cli.core.seeds import stream
from otree_cli.evaluation.estimators import ESTIMATORS, Evidence, estimate, ips_rmse
from otree_cli.evaluation.intervals import Mean
from otree_cli.evaluation.paired import paired_sign
from otree_cli.experiments.config import AlgorithmSpec, Config, DatasetSpec, Layout
from otree_cli.experiments.kinds.base import Done, Kind, Outcome, Plan, Row, Task, counted, latest
from otree_cli.experiments.results import NO_RESULT, Ranking, Results, Run, csv_bytes
from otree_cli.experiments.variants import Variant, spell_out
from otree_cli.features.encoding import fit_encoder
from otree_cli.learners.linear import class_probabilities
from otree_cli.learners.named import fit_regressor, resolve_learner
from otree_cli.reports.text_table import Bold, TextTable
from otree_cli.simulation.environments import Environment
from otree_cli.simulation.logging import LoggingPolicy, Target, draw_actions
from otree_cli.simulation.sources import Source, as_environment

LOGS_A_CELL = 100


@dataclass(frozen=True)
class EstimatorCell:
    """One estimator on a block of logs. Every estimator gets the same ones."""

    seed: int
    dataset: str
    checksum: str
    test_rows: int
    logging: LoggingPolicy
    target: Target
    repeats: range
    variant: Variant

    def __str__(self) -> str:
        return f"{self.variant.id} on {self.dataset} (logs {self.repeats[0]} to {self.repeats[-1]})"

    def run(self, source: Source) -> Outcome:
        problem = (self.seed, self.dataset, self.checksum, self.test_rows, self.logging, self.target)
        losses, modelled, target, logging = latest(problem, lambda: self._tables(source))
        random = stream(self.seed, self.dataset, self.repeats[0])
        truth = float((target * losses).sum(axis=1).mean())
        modelled_target = (target * modelled).sum(axis=1)
        cumulative = logging.cumsum(axis=1)
        rows = np.arange(len(cumulative))
        estimates = []
        for _ in self.repeats:
            logged = (rows, draw_actions(cumulative, random))
            seen = 1.0 * (random.random_sample(len(rows)) < losses[logged])
            evidence = Evidence(seen, target[logged] / logging[logged], modelled[logged], modelled_target)
            terms = ESTIMATORS[self.variant.name](evidence, **self.variant.settings)
            found = estimate(terms.by_row(np.ones(len(rows))))
            if math.isnan(found.value):  # No row agrees with the target, and the log's own mean must serve.
                found = Mean.of(seen, np.ones(len(rows)))
            estimates.append(found.interval())
        return {
            "truth": truth,
            "ips_rmse": ips_rmse(target, logging, losses),
            "estimates": [found.value for found in estimates],
            "covered": [bool(found.low <= truth <= found.high) for found in estimates],
        }

    def _tables(self, source: Source) -> tuple[Floats, Floats, Floats, Floats]:
        """By held-out row and action: true and modelled losses, and the target's and the logger's chances."""
        random = stream(self.seed, self.dataset, "split")
        train, test = as_environment(source, random).split(self.test_rows, random)
        encoder = fit_encoder(train.features)
        ridge = resolve_learner("logistic")
        features = encoder.encode(train.features)
        contexts = encoder.encode(test.features)
        models = [fit_regressor(ridge, features, np.arange(len(train)), loss, 0) for loss in _losses(train).T]
        modelled = np.column_stack([model.score(contexts, np.arange(len(test))) for model in models])
        target = self.target.around(class_probabilities(features, train.labels, len(models), contexts))
        return _losses(test), modelled, target, self.logging.chances(test, contexts, random)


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
        covered = "The share of logs on which the 95% interval holds the true error."
        bias = self._table("Bias", "The mean estimate minus the true error.", [])
        return [self._table("RMSE", caption, standings), bias, self._table("Coverage", covered, [])]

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


class Estimators(Kind):
    needs = ("datasets",)
    uses = ("estimators", "test_fraction", "logging", "target", "stand_in")
    dataset_uses = ("logging", "target")
    contestants_key = "estimators"
    test_fraction = 0.5  # The paper's protocol halves a set.
    results_class = EstimatorResults
    drift_files = ("summary.csv", "table.md")  # One log's estimate jumps when a tuned setting turns on a tie.

    def contestants(self, config: Config) -> list[AlgorithmSpec]:
        return config.estimators or [AlgorithmSpec(name=name, id=None) for name in ESTIMATORS]

    def variants(self, spec: AlgorithmSpec, folder: Path) -> Iterator[Variant]:
        for variant in spell_out(spec):
            check_choice("estimator", variant.name, ESTIMATORS)
            _, *settings = inspect.signature(ESTIMATORS[variant.name]).parameters
            for key, value in variant.settings.items():
                check_choice(f"setting of {variant.name}", key, settings)
                check_number(key, value, 0, 1e12, above=True)
            yield variant

    def dataset_cells(self, plan: Plan, name: str, spec: DatasetSpec, listener: Listener) -> Iterator[Task]:
        logging = plan.config.simulator("logging", spec)
        target = plan.config.simulator("target", spec)
        problem = (plan.config.seed, name, plan.checksums[name], plan.test_rows(name), logging, target)
        logs = range(plan.config.repeats)
        for variant in plan.variants:
            for first in logs[::LOGS_A_CELL]:
                yield EstimatorCell(*problem, logs[first : first + LOGS_A_CELL], variant)

    def method(self, config: Config) -> str:
        logs = f"{config.logging.name} logging and a {config.target.name} target"
        if any(dataset.logging or dataset.target for dataset in config.datasets):
            logs = "each set's own logging and target"
        return (
            f"Estimates of a linear classifier's error from {counted(config.repeats, 'log')} of the "
            f"{config.test_fraction:.0%} of the rows that are held out, with {logs}."
        )

    def runs(self, plan: Plan, done: Done, layout: Layout) -> Iterator[EstimatorRun]:
        for cell, outcome in done:
            layout.datasets[cell.dataset].ips_rmse = round(outcome["ips_rmse"], 6)
            for repeat, *log in zip(cell.repeats, outcome["estimates"], outcome["covered"], strict=True):
                yield EstimatorRun(cell.dataset, cell.variant.id, repeat, outcome["truth"], *log)

    def read_run(self, row: Row, layout: Layout) -> EstimatorRun:
        figures = (float(row["truth"]), float(row["estimate"]), row["covered"] == "1")
        return EstimatorRun(row["dataset"], row["estimator"], int(row["repeat"]), *figures)


def _losses(environment: Environment) -> Floats:
    actions = range(environment.action_count)
    return np.column_stack([1 - environment.pays(np.full(len(environment), action)) for action in actions])
