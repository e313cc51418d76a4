"""Train an algorithm on all of a log, or on some of its rows, and decide for other rows."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from otree_cli.algorithms.base import Algorithm
from otree_cli.algorithms.registry import name_of
from otree_cli.algorithms.rule.policy import Rule
from otree_cli.core.arrays import Floats, Ints, is_dense
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.seeds import TIME_CUTS, Fold, as_random
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.reward_transform import RewardTransform
from otree_cli.evaluation.guardrails import with_guardrail_prices
from otree_cli.evaluation.trend import without_trend
from otree_cli.evaluation.weighting import weighted_rewards
from otree_cli.features.encoding import Encoder, fit_encoder
from otree_cli.features.selection import Features
from otree_cli.logs.amounts import amount_ranks
from otree_cli.logs.schema import LogSchema


class Trainer:
    """Makes a decider of any rows of one log.

    Bins and codes say nothing of the rewards, so all rows are encoded once. Other layouts keep only the
    commonest categories, so each part gets an encoder of its own.
    """

    def __init__(
        self, algorithm: Algorithm, schema: LogSchema, log: Log[Features], binned: tuple[Encoder, Any]
    ) -> None:
        """`binned` is an encoder for bins, with what it made of the log's features."""
        self._algorithm = algorithm
        self._schema = schema
        log = weighted_rewards(with_guardrail_prices(log, schema.roles))
        usable = ~np.isin(schema.actions, schema.barred)
        offered = replace(log.offered, ranks=amount_ranks(schema.actions))
        offered = offered if usable.all() else replace(offered, usable=usable)
        self.log: Log[Any] = replace(log, offered=offered, units=None if schema.units_return else log.units)
        self.encoder = None
        """The encoder that all deciders share, if they do. `log` is then encoded."""
        if algorithm.layout == "bins":
            self.encoder, encoded = binned
            self.log = self.log.with_features(encoded)
        elif algorithm.layout == "codes":
            self.encoder = fit_encoder(log.features, "codes")
            self.log = self.log.with_features(self.encoder.encode(log.features))
        self._counts = tuple((1.0 * usable * np.bincount(log.actions, minlength=log.action_count)).tolist())
        estimates = algorithm.estimates_rewards
        # A rule's SQL could not take prices off, so it learns them as any other feature.
        self._scale = unit_scale(
            log, estimates and algorithm.layout != "codes" and offered.prices is not None
        )
        # A reduction needs no set effects: its byes compare two actions only on rows that allow both.
        self._set_effects = estimates and offered.named and offered.allowed is not None

    def train(self, rows: Ints | None = None) -> Decider:
        """With no `rows`, the algorithm itself learns them all, and so keeps what it has to report."""
        algorithm = self._algorithm if rows is None else copy.copy(self._algorithm)
        log = self.log if rows is None else self._take(rows)
        encoder = self.encoder or fit_encoder(log.features, algorithm.layout)
        log = without_trend(log) if algorithm.estimates_rewards else log
        reward_transform, rewards = self._scale.fit(log, with_set_effects=self._set_effects)
        log = log if self.encoder else log.with_features(encoder.encode(log.features))
        policy = algorithm.train(log.with_rewards(rewards), as_random(algorithm.random_state))
        if rows is None and isinstance(policy, Rule):
            encoder = encoder.concealed(policy.features)
        schema = replace(self._schema, encoder=encoder)
        return Decider(name_of(algorithm), schema, policy, reward_transform, self._counts)

    def _take(self, rows: Ints) -> Log[Any]:
        features = self.log.features
        if not is_dense(features):
            return self.log.take(rows)
        # Codes lie column by column, as a rule's search needs them.
        return self.log.with_features(None).take(rows).with_features(features.T.take(rows, axis=1).T)

    def decide(self, decider: Decider, features: Any, offered: ActionSet) -> tuple[Ints, Floats | float]:
        """The choices for features in the form of the `log`'s, and the expected rewards, or 0 for none."""
        features = features if self.encoder else decider.schema.encoder.encode(features)
        if not self._algorithm.estimates_rewards:
            return decider.choose(features, offered), 0.0
        return decider.choose_and_score(features, offered)


def unit_scale(log: Log[Any], deducts: bool) -> RewardTransform:
    rewards = log.rewards + log.offered.price_of(log.actions) if deducts else log.rewards
    return RewardTransform((float(rewards.min()), float(rewards.max())), deducts=deducts)


def other_folds(folds: list[Fold], forward: bool) -> list[int]:
    """For each fold, another with about as many training rows, or itself if no two train on each other."""
    if not forward:
        return [(number + 1) % len(folds) for number in range(len(folds))]
    if len(folds) <= len(TIME_CUTS):
        return list(range(len(folds)))
    sizes = np.array([len(used) for used, _ in folds], float)
    gaps = np.abs(sizes - sizes[:, None]) + np.diag(np.full(len(folds), np.inf))
    return [int(number) for number in gaps.argmin(axis=1)]
