"""Cross-fitting, for a log in memory: each row is scored by models that were trained on other folds."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from otree_cli.algorithms.base import Algorithm
from otree_cli.algorithms.registry import name_of
from otree_cli.analysis.scheme import Scheme
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import Listener
from otree_cli.core.log import Log
from otree_cli.core.policy import OnlinePolicy
from otree_cli.core.seeds import TIME_CUTS, Fold, as_random, forward_folds, make_folds, stream
from otree_cli.core.threads import cores, quiet_libraries, single_threaded_blas
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.reward_transform import RewardTransform
from otree_cli.evaluation.guardrails import with_guardrail_prices
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.trend import without_trend
from otree_cli.evaluation.weighting import weighted_rewards
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.hashing import canonical_order
from otree_cli.features.selection import Features
from otree_cli.features.training_rows import context_hashes
from otree_cli.io.memory import check_fits
from otree_cli.logs.schema import Schema


@dataclass
class CrossFitting(Scheme):
    """Cross-fits the reward model. An `algorithm` is also cross-validated, and gives the final `decider`."""

    _schema: Schema
    _seed: int
    _listener: Listener
    _algorithm: Algorithm | None = None
    _modelled_rewards: list[Floats] = field(default_factory=list)
    """A table for the reward and for each further outcome. Passes over the same log may share the list."""
    method: str = "The reward model is trained on other rows than those that it is used on."

    def __post_init__(self) -> None:
        self.reuses_rows = self._algorithm is not None

    def in_learning_order(self, scored: ScoredLog) -> ScoredLog | None:
        if scored.held_out is None or scored.log.times is None:
            return None
        by_time = np.argsort(scored.log.times, kind="stable")
        return scored.take(by_time[scored.held_out[by_time]])

    def score(self, log: Log[Features], choices: list[Ints]) -> tuple[ScoredLog, Ints]:
        width = self._schema.encoder.width if log.features.sparse is None else 0
        outcomes = [] if log.outcomes is None else range(log.outcomes.shape[1])
        check_fits("The log", len(log) * (log.action_count * (1 + len(outcomes)) / 4 + width / 2))
        order = canonical_order(log, self._seed)
        as_read = log.features
        log = log.take(order)
        scored = ScoredLog(log, [chosen[order] for chosen in choices], np.zeros((0, 0)))
        # Compiled code lets go of the interpreter, so the folds can share the cores as threads.
        with single_threaded_blas(), quiet_libraries(), ThreadPoolExecutor(cores()) as threads:
            training_log = weighted_rewards(with_guardrail_prices(log, self._schema.roles))
            finish = self._cross_validate(self._algorithm, training_log, threads) if self._algorithm else None
            models = []
            if not self._modelled_rewards:
                inputs = log.with_features(covariates(log))
                targets = [inputs, *map(inputs.outcome, outcomes)]
                models = [threads.submit(self._model_rewards, target) for target in targets]
            scored = finish(scored) if finish else scored
        self._modelled_rewards += [model.result() for model in models]
        if self._algorithm:
            encoder = self.decider.schema.encoder
            self.training_hashes = context_hashes(encoder.encode(as_read), encoder)
        further = np.stack(self._modelled_rewards[1:], axis=1) if outcomes else None
        return replace(scored, modelled=self._modelled_rewards[0], outcome_models=further), order

    def _model_rewards(self, log: Log) -> Floats:
        from otree_cli.learners.stacking import cross_fit_rewards

        log = weighted_rewards(log)
        scale = _unit_scale(log, deducts=True)
        scaled, _ = scale.transform_next(log)
        return scale.restore(cross_fit_rewards(scaled, stream(self._seed, "rewards")), log.offered)

    def _cross_validate(
        self, algorithm: Algorithm, log: Log[Features], threads: ThreadPoolExecutor
    ) -> Callable[[ScoredLog], ScoredLog]:
        """Start the training, and give a function that waits for it and fills in the held-out choices."""
        random = stream(self._seed, "folds")
        forward = [] if log.times is None else forward_folds(log.times, random, log.units)
        folds = forward or make_folds(log.actions, algorithm.folds(len(log)), random, log.units)
        # Folds that trained on each other's rows err together.
        crossed = not forward or len(folds) > len(TIME_CUTS)
        self.method = f"Each row is judged by a policy that was learned without it ({len(folds)} folds)."
        if forward:
            self.method = (
                "Each row is judged by a policy that was learned from earlier rows alone. The better ends "
                "allow for what the final policy learned later."
            )
        self._listener.progress("fitting", 0, len(folds) + 1)
        counts = tuple(np.bincount(log.actions, minlength=log.action_count).astype(float).tolist())
        # A rule's SQL could not take prices off, so it learns them as any other feature.
        deducts = (
            algorithm.estimates_rewards and algorithm.layout != "codes" and log.offered.prices is not None
        )
        scale = _unit_scale(log, deducts)
        # A reduction needs no set effects: its byes compare two actions only on rows that allow both.
        set_effects = algorithm.estimates_rewards and log.offered.named and log.offered.allowed is not None

        def train(learner: Algorithm, rows: Log[Features]) -> Decider:
            encoder = fit_encoder(rows.features, learner.layout)
            rows = without_trend(rows) if learner.estimates_rewards else rows
            reward_transform, rewards = scale.fit(rows, with_set_effects=set_effects)
            encoded = rows.with_features(encoder.encode(rows.features)).with_rewards(rewards)
            policy = learner.train(encoded, as_random(learner.random_state))
            schema = replace(self._schema, encoder=encoder)
            return Decider(name_of(learner), schema, policy, reward_transform, counts)

        final = threads.submit(train, algorithm, log)
        trained = [threads.submit(train, copy.copy(algorithm), log.take(used)) for used, _ in folds]

        def decide(fold: int, rows: Ints) -> tuple[Ints, Floats | float]:
            decider = trained[fold].result()
            features = decider.schema.encoder.encode(log.features[rows])
            offered = log.offered[rows]
            if not algorithm.estimates_rewards:
                return decider.choose(features, offered), 0.0
            scores = decider.expected_rewards(features, offered)
            if isinstance(decider.policy, OnlinePolicy):
                return decider.choose(features, offered), scores
            return decider.choosable(offered).best(scores), scores

        def finish(scored: ScoredLog) -> ScoredLog:
            choices = np.full((2, len(log)), -1)
            scores = np.zeros((2, len(log), log.action_count))
            by_fold = [threads.submit(decide, number, held) for number, (_, held) in enumerate(folds)]
            by_other_fold = by_fold
            if crossed:
                others = [_other_fold(number, folds, bool(forward)) for number in range(len(folds))]
                by_other_fold = [threads.submit(decide, others[n], held) for n, (_, held) in enumerate(folds)]
            for number, (_, held) in enumerate(folds):
                self._listener.progress("fitting", number, len(folds) + 1)
                for side, decided in enumerate((by_fold, by_other_fold)):
                    choices[side, held], scores[side, held] = decided[number].result()
            self.decider = final.result()
            if algorithm.estimates_rewards:
                scored = replace(scored, scores=scores[0], other_fold_scores=scores[1])
            held_out = choices[0] >= 0 if forward else None
            return replace(
                scored,
                choices=[choices[0]],
                held_out=held_out,
                other_fold_choices=choices[1],
                folds=len(folds),
            )

        return finish


def _unit_scale(log: Log[Any], deducts: bool) -> RewardTransform:
    rewards = log.rewards + log.offered.price_of(log.actions) if deducts else log.rewards
    return RewardTransform((float(rewards.min()), float(rewards.max())), deducts=deducts)


def _other_fold(number: int, folds: list[Fold], forward: bool) -> int:
    """Another fold with about as many training rows as fold `number`."""
    sizes = np.array([len(used) for used, _ in folds], float)
    gaps = np.abs(sizes - sizes[number])
    gaps[number] = np.inf
    return int(gaps.argmin()) if forward else (number + 1) % len(folds)
