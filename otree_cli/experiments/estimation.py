"""One cell of an estimators experiment, after Dudík, Langford and Li (2011).

Part of a set trains a linear classifier, and a ridge model of each action's loss, with full labels. The
classifier's error on the other part is then estimated from many logs of those same rows.
"""

import inspect
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import check_choice, check_number
from otree_cli.core.seeds import stream
from otree_cli.evaluation.off_policy import ESTIMATORS, Evidence, ips_rmse
from otree_cli.experiments.cells import Outcome
from otree_cli.experiments.variants import Variant
from otree_cli.features.encoding import fit_encoder
from otree_cli.learners.linear import class_probabilities
from otree_cli.learners.named import fit_regressor, resolve_learner
from otree_cli.simulation.environments import Environment
from otree_cli.simulation.logging import EpsilonGreedy, LoggingPolicy, Softmax, draw_actions
from otree_cli.simulation.sources import Source, as_environment

LOGS_A_CELL = 100


@dataclass(frozen=True)
class Greedy:
    def around(self, scores: Floats) -> Floats:
        return np.asarray(scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1]), np.float64)


Target = Greedy | EpsilonGreedy | Softmax
TARGETS: dict[str, type[Target]] = {"greedy": Greedy, "epsilon-greedy": EpsilonGreedy, "softmax": Softmax}


def check_estimator(variant: Variant) -> None:
    check_choice("estimator", variant.name, ESTIMATORS)
    _, *settings = inspect.signature(ESTIMATORS[variant.name]).parameters
    for key, value in variant.settings.items():
        check_choice(f"setting of {variant.name}", key, settings)
        check_number(key, value, 0, 1e12, above=True)


@dataclass(frozen=True)
class Tables:
    """For each held-out row and action. Only the simulator sees the `losses`."""

    losses: Floats
    modelled: Floats
    target: Floats
    logging: Floats


@dataclass(frozen=True)
class Problem:
    """What all the logs of one data set share."""

    seed: int
    dataset: str
    checksum: str
    test_rows: int
    logging: LoggingPolicy
    target: Target

    def tables(self, source: Source) -> Tables:
        """A data set's cells run one after another, so the latest tables are kept."""
        if (tables := _latest.get(self)) is None:
            _latest.clear()
            tables = _latest[self] = self._fit(source)
        return tables

    def _fit(self, source: Source) -> Tables:
        random = stream(self.seed, self.dataset, "split")
        environment = as_environment(source, random)
        order = random.permutation(len(environment))
        test = environment.take(order[: self.test_rows])
        train = environment.take(order[self.test_rows :])
        encoder = fit_encoder(train.features)
        ridge = resolve_learner("logistic")
        features = encoder.encode(train.features)
        contexts = encoder.encode(test.features)
        models = [fit_regressor(ridge, features, np.arange(len(train)), loss, 0) for loss in _losses(train).T]
        return Tables(
            _losses(test),
            np.column_stack([model.score(contexts, np.arange(len(test))) for model in models]),
            self.target.around(class_probabilities(features, train.labels, len(models), contexts)),
            self.logging.chances(test, contexts, random),
        )


_latest: dict[Problem, Tables] = {}


@dataclass(frozen=True)
class EstimatorCell:
    """One estimator on a block of logs. Every estimator gets the same ones."""

    problem: Problem
    repeats: range
    variant: Variant

    @property
    def dataset(self) -> str:
        return self.problem.dataset

    @property
    def name(self) -> str:
        return f"{self.variant.id} on {self.dataset} (logs {self.repeats[0]} to {self.repeats[-1]})"

    def run(self, source: Source) -> Outcome:
        tables = self.problem.tables(source)
        random = stream(self.problem.seed, self.dataset, self.repeats[0])
        truth = float((tables.target * tables.losses).sum(axis=1).mean())
        modelled_target = (tables.target * tables.modelled).sum(axis=1)
        cumulative = tables.logging.cumsum(axis=1)
        rows = np.arange(len(cumulative))
        estimates = []
        for _ in self.repeats:
            logged = (rows, draw_actions(cumulative, random))
            losses = 1.0 * (random.random_sample(len(rows)) < tables.losses[logged])
            weights = tables.target[logged] / tables.logging[logged]
            evidence = Evidence(losses, weights, tables.modelled[logged], modelled_target)
            estimates.append(ESTIMATORS[self.variant.name](evidence, **self.variant.settings))
        return {
            "truth": truth,
            "ips_rmse": ips_rmse(tables.target, tables.logging, tables.losses),
            "estimates": [estimate.value for estimate in estimates],
            "covered": [bool(estimate.low <= truth <= estimate.high) for estimate in estimates],
        }


def _losses(environment: Environment) -> Floats:
    actions = range(len(environment.action_names))
    return np.column_stack([1 - environment.pays(np.full(len(environment), action)) for action in actions])
