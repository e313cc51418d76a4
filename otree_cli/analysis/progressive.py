"""Progressive validation, for a stream: each row is scored by models trained on the rows before it."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from otree_cli.algorithms.bilinear.algorithm import Bilinear
from otree_cli.algorithms.shortlist.algorithm import Shortlist
from otree_cli.algorithms.shortlist.kernels import FEW_ACTIONS
from otree_cli.analysis.scheme import Chooser, Scheme
from otree_cli.core.arrays import Floats, Ints, SparseRows, entries, unique
from otree_cli.core.log import ENOUGH_ROWS, Log
from otree_cli.core.policy import Certain, OnlinePolicy, RewardStream, blocks
from otree_cli.deciding.decider import Decider
from otree_cli.evaluation.guardrails import with_guardrail_prices
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.trend import RunningTrend
from otree_cli.evaluation.weighting import RunningMeans, weighted_rewards
from otree_cli.features.selection import Features
from otree_cli.features.training_rows import context_hashes
from otree_cli.logs.options import LogOptions
from otree_cli.logs.reading import Chunk
from otree_cli.logs.schema import LogSchema

_FIRST_BATCH = 16
_LARGEST_BATCH = 2000
"""The halves learn in batches that grow with the rows so far, so where a chunk ends changes nothing."""
_SAME_MIX = 0.9
"""Two logs have the same mix of actions if their shares overlap by so much."""
_LEVEL_ROWS = 2000
_SHIFT_Z = 4


class Progressive(Scheme):
    """Scores each row before learning from it. The policy of a `learner` is updated in place.

    Where rows share units, a policy would remember a unit's earlier rows. Two copies then each learn from
    half the units, and choose for the other half.
    """

    def __init__(self, schema: LogSchema, learner: Decider | None = None) -> None:
        self._encoder = schema.encoder
        self._roles = schema.roles
        self._means: dict[object, RunningMeans] = defaultdict(RunningMeans)
        self.reuses_rows = learner is not None
        self._learner = learner
        self._trend = RunningTrend()
        self._reward_range = learner.reward_transform.reward_range if learner else (0.0, 1.0)
        self._counts = np.array(learner.counts if learner else (), np.float64)
        """Each action's rows so far. A policy that goes on learning still chooses what earlier logs had."""
        self._barred = schema.barred
        self._actions = schema.actions
        self._model: RewardStream | None = None
        self._halves = []
        if (
            learner and schema.roles.unit and not schema.units_return
        ):  # Which actions are too rare goes by the stream's counts alone.
            self._halves = [replace(copy.deepcopy(learner), counts=()) for _ in range(2)]
        self._batch: list[tuple[OnlinePolicy, Log[SparseRows]]] = []
        self._rows = 0
        self._batch_end = _FIRST_BATCH
        self.method = "The reward model is trained on the rows before each row."
        if learner:
            self.method = (
                "Each row is judged before it is learned from: this is the average over training, which "
                "understates the final policy. The intervals' better ends allow for that."
            )

    def in_learning_order(self, scored: ScoredLog) -> ScoredLog | None:
        return scored if self._learner else None

    def choose_and_score(
        self, chunk: Chunk, choosers: Sequence[Chooser], options: LogOptions
    ) -> tuple[ScoredLog, Ints]:
        self._actions = chunk.actions
        return super().choose_and_score(chunk, choosers, options)

    def score(self, log: Log[Features], chosen: Callable[[], Ints]) -> tuple[ScoredLog, Ints]:
        encoded = log.with_features(self._encoder.encode(log.features))
        modelled = other_choices = None
        choices = []
        if self._learner:
            self._learner.check_range(log.rewards.min(), log.rewards.max())
            if self.training_hashes is None:  # This is the first chunk.
                self._anchor_trend(encoded, self._learner)
            self._counts = np.pad(self._counts, (0, log.action_count - len(self._counts)))
            self._counts += np.bincount(log.actions, minlength=log.action_count)
            self._counts[np.isin(self._actions, self._barred)] = 0
            training_log = self._training_log(encoded, self._learner)
            self.training_hashes = context_hashes(encoded.features, self._encoder)
            transformed, learned, modelled = self._learn(training_log, self._learner)
            if self._halves:
                learned, other_choices = self._choose_by_halves(transformed)
                modelled = None
            choices = [learned]
        scores = modelled if modelled is not None and modelled.shape[1] == log.action_count else None
        if modelled is None or (self._learner and self._roles.has_guardrail_prices):
            modelled = self._model_rewards(encoded, choices[0] if choices else chosen())
        scored = ScoredLog(log, choices, modelled, other_fold_choices=other_choices, scores=scores)
        if log.outcomes is not None:  # A further outcome's model is its mean so far.
            everyone = np.zeros(len(log), np.intp)
            columns = enumerate(log.outcomes.T)
            means = [self._means[n].before_each(everyone, column, log.weights)[0] for n, column in columns]
            scored = replace(scored, outcome_models=np.column_stack(means)[:, :, None])
        return scored, np.arange(len(log))

    def _anchor_trend(self, first: Log[SparseRows], learner: Decider) -> None:
        """If a policy goes on with another mix of actions, take out any change in the rewards' level."""
        if not (self._counts.any() and learner.has_scores and first.offered.named):
            return
        log = first.take(slice(_LEVEL_ROWS))
        earlier = np.pad(self._counts, (0, log.action_count - len(self._counts))) / self._counts.sum()
        mix = np.bincount(log.actions, minlength=log.action_count) / len(log)
        known = log.take(np.flatnonzero(earlier[log.actions] > 0))
        if len(known) < ENOUGH_ROWS or np.minimum(mix, earlier).sum() >= _SAME_MIX:
            return
        errors = known.rewards - entries(
            learner.expected_rewards(known.features, known.offered), known.actions
        )
        if abs(errors.mean()) > _SHIFT_Z * errors.std() / np.sqrt(len(known)):
            level = np.average(log.rewards, weights=1 / log.propensities)
            self._trend.go_on_from(float(level - errors.mean()), len(unique(log.actions)))

    def _learn(self, log: Log[SparseRows], learner: Decider) -> tuple[Log[SparseRows], Ints, Floats | None]:
        """The rows as they were learned, less any trend, and each one's choice and expected rewards."""
        trend = self._trend.before_each(log) if learner.has_scores else np.zeros(len(log))
        self._shift_scores(learner, 0.0)
        transformed, levels = learner.transform_next(log.with_rewards(log.rewards - trend))
        chosen, modelled = _choose_then_update(learner, transformed, levels)
        self._shift_scores(learner, self._trend.mean)  # A saved policy's scores are for the average time.
        return transformed, chosen, None if modelled is None else modelled + trend[:, None]

    def _shift_scores(self, learner: Decider, shift: float) -> None:
        low, high = self._reward_range
        learner.reward_transform = replace(learner.reward_transform, reward_range=(low + shift, high + shift))

    def _training_log(self, log: Log[SparseRows], learner: Decider) -> Log[SparseRows]:
        """The rows with weights and guardrail prices in their rewards, and rarely logged actions barred."""
        log = weighted_rewards(with_guardrail_prices(log, self._roles), self._means["training"])
        log = replace(log, offered=log.offered.without_rare(self._counts))
        return log if log.weights is None else log.with_rewards(log.rewards.clip(*learner.reward_limits))

    def _model_rewards(self, log: Log[SparseRows], chosen: Ints) -> Floats:
        log = weighted_rewards(log, self._means["modelled"])
        if self._model is None:
            flat = Shortlist(bits=18, candidates="all", recover=False)
            algorithm = flat if log.offered.features is None else Bilinear(bits=20, recover=False)
            self._model = algorithm.new_policy(0, 0)
        if log.action_count <= FEW_ACTIONS:
            return self._model.score_then_update(log)
        parts = blocks(len(log), log.action_count)
        return np.vstack([self._model.score_then_update(log.take(part), chosen[part]) for part in parts])

    def _choose_by_halves(self, log: Log[SparseRows]) -> tuple[Ints, Ints]:
        """Each row's choice by the copy that does not learn its unit, and by the copy that does."""
        assert log.units is not None
        held_out, in_sample = np.empty((2, len(log)), np.int64)
        first = self._rows
        while self._rows < first + len(log):
            stop = min(self._batch_end, first + len(log))
            rows = np.arange(self._rows, stop) - first
            for half, learner in enumerate(self._halves):
                part = rows[(log.units[rows] >> 40) % 2 == half]
                half_log = log.take(part)
                held_out[part] = self._halves[1 - half].choose(half_log.features, half_log.offered)
                in_sample[part] = learner.choose(half_log.features, half_log.offered)
                self._batch.append((cast(OnlinePolicy, learner.policy), half_log))
            self._rows = stop
            if stop == self._batch_end:
                self._batch_end += min(_FIRST_BATCH + stop // 10, _LARGEST_BATCH)
                while self._batch:
                    policy, half_log = self._batch.pop(0)
                    policy.update(half_log)
        return held_out, in_sample


def _choose_then_update(learner: Decider, log: Log[SparseRows], levels: Floats) -> tuple[Ints, Floats | None]:
    """Each row's choice, and any expected rewards: for every action if they are few, else for the chosen."""
    policy = cast(OnlinePolicy, learner.policy)
    restore = learner.reward_transform.restore
    few = log.action_count <= FEW_ACTIONS
    scores_all = few or learner.reward_transform.reprices or log.offered.features
    if not isinstance(policy, RewardStream) or not scores_all:
        chosen, scores = policy.choose_then_update(log)
        return chosen, None if scores is None else restore(scores[:, None], log.offered, levels)
    chosen = np.empty(len(log), np.int64)
    expected = np.empty((len(log), log.action_count if few else 1))
    for part in blocks(len(log), log.action_count):
        rows = log.take(part)
        table = restore(policy.score_then_update(rows), rows.offered, levels[part])
        chosen[part] = rows.offered.best(table)
        expected[part] = table if few else Certain(chosen[part]).expectation(table)[:, None]
    return chosen, expected
