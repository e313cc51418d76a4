"""An estimators experiment, after Dudík, Langford and Li (2011).

Part of a set trains a target policy, with full labels. Its error on the other part is then estimated from
many logs of those rows.
"""

import inspect
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import numpy as np

from otree_cli.core.arrays import Floats, Ints, Matrix
from otree_cli.core.errors import Listener, check_choice, check_number
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import Categorical
from otree_cli.core.seeds import Random, derive_seed, stream
from otree_cli.evaluation.estimators import ESTIMATORS, Evidence, estimate, ips_rmse
from otree_cli.evaluation.intervals import Interval, Mean
from otree_cli.experiments.conditions import Condition
from otree_cli.experiments.config import AlgorithmSpec, Config, Layout
from otree_cli.experiments.kinds.base import (
    Done,
    HeldOut,
    Kind,
    Outcome,
    Plan,
    Row,
    Task,
    counted,
    described,
    held_out_rows,
    latest,
)
from otree_cli.experiments.kinds.estimator_results import EstimatorResults, EstimatorRun
from otree_cli.experiments.own_parts import make_estimator, own_estimate
from otree_cli.experiments.variants import Variant, located, names_code, spell_out, try_out
from otree_cli.experiments.yaml_file import Document
from otree_cli.features.encoding import fit_encoder
from otree_cli.simulation.logging import Following
from otree_cli.simulation.reward_models import RewardModel
from otree_cli.simulation.sources import Source, has_costs
from otree_cli.simulation.supervised import Labelled

_LOGS_A_CELL = {"labels": 100, "log": 10}
"""By what the reward model is trained on. A model's table for each log is kept while its cells run."""


@dataclass(frozen=True)
class Problem:
    """One split's held-out rows. Each table is of rows by actions, and outcomes lie in [0, 1]."""

    contexts: Matrix
    outcomes: Floats
    target: Floats
    logging: Floats
    modelled: Floats | None
    """None if the model is trained on each log."""
    units: tuple[float, float]
    """What the outcomes 0 and 1 stand for."""
    models: dict[object, list[Floats]] = field(default_factory=dict)

    @property
    def truth(self) -> float:
        return float((self.target * self.outcomes).sum(axis=1).mean())

    def notices(self) -> list[str]:
        unlogged = float((self.target * (self.logging == 0)).sum(axis=1).mean())
        cause = f"the logging policy never takes {unlogged:.1%} of the target's actions"
        return [f"{cause}, so importance weighting is biased."] if unlogged else []


@dataclass(frozen=True)
class EstimatorCell:
    """One estimator on a block of logs. Every estimator gets the same ones.

    A log has each held-out row once, or else so many `rows`, drawn from them with replacement.
    """

    seed: int
    condition: Condition
    held_out: HeldOut
    outcome: str
    split: int
    rows: int | None
    repeats: range
    variant: Variant

    def __str__(self) -> str:
        logs = f"split {self.split}, logs {self.repeats[0]} to {self.repeats[-1]}"
        return f"{self.variant.id} on {self.condition.name} ({logs})"

    @property
    def dataset(self) -> str:
        return self.condition.dataset

    @property
    def algorithm(self) -> str:
        """What its notices are grouped by. They are on the logs, which all estimators share."""
        return ""

    def run(self, source: Source) -> Outcome:
        shared = repr((self.seed, self.condition, self.held_out, self.outcome, self.split))
        problem = latest(shared, lambda: self._problem(source))
        estimates = [
            self._estimate(problem, *parts)
            for parts in zip(self.repeats, self._logs(problem), self._models(problem), strict=True)
        ]
        low, high = problem.units
        truth = problem.truth
        return {
            "notices": problem.notices(),
            "truth": low + (high - low) * truth,
            "ips_rmse": (high - low) * ips_rmse(problem.target, problem.logging, problem.outcomes),
            "estimates": [low + (high - low) * found.value for found in estimates],
            "covered": [
                None if self.variant.is_own else found.low <= truth <= found.high for found in estimates
            ],
        }

    def _names(self, *more: str | int) -> tuple[str | int, ...]:
        """Of a random stream. The first split's are those of an experiment that has no others."""
        return (self.seed, self.dataset, *more, *([self.split] if self.split else []))

    def _problem(self, source: Source) -> Problem:
        condition = self.condition
        condition.reach_folders()
        random = stream(*self._names("split"))
        train, test = self.held_out.split(source, random)
        encoder = fit_encoder(train.features)
        training = Labelled.of(train, encoder.encode(train.features))
        logged = Labelled.of(test, encoder.encode(test.features))
        contexts = logged.features
        target = condition.target if isinstance(condition.target, Following) else Following(condition.target)
        if isinstance(condition.logging, Following):
            logging = condition.logging.trained_on(training, contexts, derive_seed(*self._names("logging")))
        else:
            logging = condition.logging.distribution(logged, logged.rows, random)
        chosen = target.trained_on(training, contexts, derive_seed(*self._names("target")))
        modelled = None
        if condition.reward_model.trained_on == "labels":
            seed = derive_seed(*self._names("model"))
            modelled = self._outcomes(condition.reward_model.from_labels(training, contexts, seed))
        units = test.cost_range if test.cost_range and self.outcome == "loss" else (0.0, 1.0)
        count = test.action_count
        return Problem(
            contexts, self._outcomes(test.table()), chosen.table(count), logging.table(count), modelled, units
        )

    def _outcomes(self, means: Floats) -> Floats:
        expected = self.condition.rewards.expected(means)
        return 1 - expected if self.outcome == "loss" else expected

    def _logs(self, problem: Problem) -> Iterator[Log[None]]:
        """A log's units are its rows' places among the held-out ones."""
        random = stream(*self._names(self.repeats[0], *([f"{self.rows} rows"] if self.rows else [])))
        cumulative = problem.logging.cumsum(axis=1)
        offered = ActionSet(cumulative.shape[1])
        for _ in self.repeats:
            rows = (
                random.randint(len(cumulative), size=self.rows) if self.rows else np.arange(len(cumulative))
            )
            actions = _draw_actions(cumulative[rows] if self.rows else cumulative, random)
            seen = self.condition.rewards.around(problem.outcomes[rows, actions], random)
            yield Log(None, actions, seen, problem.logging[rows, actions], offered, units=rows)

    def _models(self, problem: Problem) -> list[Floats | None]:
        """For each log, the table of the model that was trained on it, if any."""
        if problem.modelled is not None:
            return [None] * len(self.repeats)
        key = (self.rows, self.repeats)
        if key not in problem.models:
            random = stream(*self._names("model", self.repeats[0]))
            logs = (log.with_features(problem.contexts[log.units]) for log in self._logs(problem))
            tables = [self.condition.reward_model.from_log(log, random) for log in logs]
            problem.models.clear()
            problem.models[key] = tables
        return list(problem.models[key])

    def _estimate(self, problem: Problem, repeat: int, log: Log[None], modelled: Floats | None) -> Interval:
        rows = cast(Ints, log.units) if self.rows else slice(None)
        target = problem.target[rows]
        modelled = cast(Floats, problem.modelled)[rows] if modelled is None else modelled
        if self.variant.is_own:
            seed = derive_seed(*self._names(self.variant.id, repeat))
            return Interval(own_estimate(self.variant, seed, log, target, modelled), math.nan, math.nan)
        ones = np.ones(len(log))
        evidence = Evidence.of(Categorical(target), log, modelled)
        found = estimate(ESTIMATORS[self.variant.name](evidence, **self.variant.settings).by_row(ones))
        if math.isnan(found.value):  # No row agrees with the target, and the log's own mean must serve.
            found = Mean.of(log.rewards, ones)
        return found.interval()


def _draw_actions(cumulative: Floats, random: Random) -> Ints:
    """An action for each row, given the running sums of its chances."""
    draws = random.random_sample(len(cumulative))[:, None]
    return np.asarray((cumulative > draws * cumulative[:, -1:]).argmax(axis=1))


class Estimators(Kind):
    needs = ("datasets",)
    uses = (
        "estimators",
        "test_fraction",
        "logging",
        "rewards",
        "target",
        "reward_model",
        "outcome",
        "splits",
        "log_sizes",
        "stand_in",
    )
    dataset_uses = ("logging", "rewards", "target", "reward_model")
    contestants_key = "estimators"
    test_fraction = 0.5  # The paper's protocol halves a set.
    overlapping = True
    results_class = EstimatorResults
    drift_files = ("summary.csv", "table.md")  # One log's estimate jumps when a tuned setting turns on a tie.

    def settle(self, config: Config, document: Document, listener: Listener) -> Config:
        """A user's estimator is written for rewards, and all must be given the same."""
        config = super().settle(config, document, listener)
        has_own = any(names_code(spec.name) for spec in config.estimators)
        if has_own and not config.outcome:
            listener.notice(
                "With an estimator of your own, all estimate the mean reward and not the error, which "
                "changes their RMSE. Set outcome to reward or loss to choose."
            )
        return config.model_copy(update={"outcome": config.outcome or ("reward" if has_own else "loss")})

    def contestants(self, config: Config) -> list[AlgorithmSpec]:
        return config.estimators or [AlgorithmSpec(name=name, id=None) for name in ESTIMATORS]

    def variants(self, spec: AlgorithmSpec, folder: Path) -> Iterator[Variant]:
        for variant in spell_out(spec):
            if variant.is_own:
                variant = located(variant, folder)
                try_out(variant, lambda own: make_estimator(own, 0), ())
            else:
                check_choice("estimator", variant.name, ESTIMATORS)
                _, *settings = inspect.signature(ESTIMATORS[variant.name]).parameters
                for key, value in variant.settings.items():
                    check_choice(f"setting of {variant.name}", key, settings)
                    check_number(key, value, 0, 1e12, above=True)
            yield variant

    def cells(self, plan: Plan, conditions: list[Condition], listener: Listener) -> Iterator[Task]:
        config = plan.config
        sizes: list[Any] = sorted(set(config.log_sizes)) or [None]
        logs = range(config.repeats)
        for condition in conditions:
            common = (config.seed, condition, plan.held_out(condition.dataset), config.outcome or "loss")
            step = _LOGS_A_CELL[condition.reward_model.trained_on]
            for rows, variant, split in itertools.product(sizes, plan.variants, range(config.splits)):
                for first in logs[::step]:
                    yield EstimatorCell(*common, split, rows, logs[first : first + step], variant)

    def turn(self, cell: EstimatorCell) -> tuple[object, ...]:
        """The largest go first. Cells that share a split, and then a block of logs, go together."""
        return (-cell.held_out.rows, cell.condition.name, cell.split, cell.rows or 0, cell.repeats[0])

    def batch(self, cell: EstimatorCell) -> object:
        return cell.condition.name, cell.split

    def method(self, config: Config) -> str:
        noun = "mean reward" if config.outcome == "reward" else "error"
        logs = counted(config.repeats, "log") + (" drawn from" if config.log_sizes else " of")
        splits = f", on each of {config.splits} splits" if config.splits > 1 else ", on one split"
        if config.splits > 1 and any(dataset.test for dataset in config.datasets):
            splits += ", which are all the same where there is a test file"
        parts = ("logging", "rewards", "target", "reward_model")
        setting = "; ".join(f"{key.replace('_', ' ')}: {described(config, key)}" for key in parts)
        return f"Estimates of a classifier's {noun} from {logs} {held_out_rows(config)}{splits} ({setting})."

    def protocol(self, config: Config, condition: Condition) -> dict[str, object]:
        """Without the defaults, of which earlier releases' folders say nothing."""
        protocol = super().protocol(config, condition)
        if condition.reward_model != RewardModel.of("ridge"):
            protocol["reward_model"] = condition.reward_model
        if config.outcome == "reward":
            protocol["outcome"] = config.outcome
        if config.log_sizes:
            protocol["logs"] = "drawn with replacement"
        return protocol

    def runs(self, plan: Plan, done: Done, layout: Layout) -> Iterator[EstimatorRun]:
        squares: dict[str, dict[int, float]] = {}
        for cell, outcome in done:
            name = cell.condition.name
            squares.setdefault(name, {})[cell.split] = outcome["ips_rmse"] ** 2
            layout.datasets[name].ips_rmse = round(math.sqrt(np.mean(list(squares[name].values()))), 6)
            layout.datasets[name].overlap = plan.overlap(cell.dataset)
            layout.datasets[name].costs = has_costs(plan.sources[cell.dataset]) and cell.outcome == "loss"
            truth = round(outcome["truth"], 6)  # As runs.csv has it, so that a redrawn table is the same.
            for repeat, found, covered in zip(
                cell.repeats, outcome["estimates"], outcome["covered"], strict=True
            ):
                yield EstimatorRun(
                    name, cell.variant.id, repeat, truth, round(found, 6), covered, cell.split, cell.rows or 0
                )

    def read_run(self, row: Row, layout: Layout) -> EstimatorRun:
        covered = row["covered"] == "1" if row["covered"] else None
        figures = (int(row["repeat"]), float(row["truth"]), float(row["estimate"]), covered)
        return EstimatorRun(
            row["dataset"], row["estimator"], *figures, int(row.get("split", 0)), int(row.get("rows") or 0)
        )
