"""New actions, new features and rewards of any size, for an algorithm that must know them from the start.

The inner policy has spare actions. When it is outgrown, a larger one learns the latest rows again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from otree_cli.algorithms.base import OnlineAlgorithm
from otree_cli.algorithms.registry import ALGORITHMS, make_algorithm
from otree_cli.algorithms.shared.change_detector import alarms_of, detector_of, new_detector, rescaled
from otree_cli.core.arrays import Bools, Floats, Ints, SparseRows, as_rows, sum_by_group
from otree_cli.core.limits import MAX_GROWING_ACTIONS, check_limit
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import Distribution, EstimatesRewards, OnlinePolicy

_KEPT_ROWS = 10_000
_LEAST_CAPACITY = 8
_CLIP = 5
_MOST_COLUMNS = 500
_RARE = 1 / 1000
_COMMON = 1 / 200
"""A feature gets a column unless it is rare, and only a common one is worth learning everything again."""
_SLACK = 0.1
"""Rewards may leave the range by this share of it."""


@dataclass(frozen=True)
class ReplayBuffer:
    """Rows that were learned, kept so that a rebuilt policy can learn them again."""

    features: SparseRows
    allowed: SparseRows
    actions: Ints
    rewards: Floats
    propensities: Floats

    def __len__(self) -> int:
        return len(self.actions)

    @classmethod
    def of(cls, log: Log[SparseRows]) -> Self:
        rows, actions = np.nonzero(log.mask)
        allowed = SparseRows(rows.searchsorted(np.arange(len(log) + 1)), actions, np.ones(len(actions)))
        return cls(log.features, as_rows(allowed), *log.feedback())

    @classmethod
    def latest(cls, parts: Sequence[Self]) -> Self:
        count = sum(map(len, parts))
        kept = slice(max(0, count - _KEPT_ROWS), count)
        features = SparseRows.join([part.features for part in parts])
        allowed = SparseRows.join([part.allowed for part in parts])
        feedback = zip(*((part.actions, part.rewards, part.propensities) for part in parts), strict=True)
        return cls(features[kept], allowed[kept], *(np.concatenate(arrays)[kept] for arrays in feedback))

    def as_log(self, count: int) -> Log[SparseRows]:
        offered = ActionSet(count, replace(self.allowed, width=count).dense() > 0)
        return Log(self.features, self.actions, self.rewards, self.propensities, offered)

    def is_sound(self, count: int) -> bool:
        sizes = {len(self.features), len(self.allowed), len(self.rewards), len(self.propensities), len(self)}
        actions = np.append(self.actions, self.allowed.indices)
        known = 0 <= actions.min() <= actions.max() < count
        return bool(
            len(sizes) == 1 and known and self.features.is_consistent() and self.allowed.is_consistent()
        )


@dataclass
class GrowingPolicy(OnlinePolicy):
    """An online policy that rebuilds its `inner` one as needed. It takes hashed rows and raw rewards."""

    algorithm: str
    settings: tuple[tuple[str, Any], ...]
    inner: OnlinePolicy = field(default_factory=OnlinePolicy)
    capacity: int = 0
    """The capacity: how many actions the `inner` policy has, with the spare ones."""
    columns: Ints = field(default_factory=lambda: np.zeros(0, np.uint32))
    """The hashes that have a column, in order. The last column is always 1."""
    scaling: Floats = field(default_factory=lambda: np.zeros((2, 0)))
    """Each such column's centre and scale."""
    reward_range: tuple[float, float] = (0.0, 0.0)
    memory: tuple[ReplayBuffer, ...] = ()
    """First the rows up to the last review, and then those since."""
    until_review: int = 1
    built_from: int = 0
    """The number of rows in `memory` at the last build. Doubling them is worth another."""

    @staticmethod
    def new(algorithm: str, settings: dict[str, Any], action_count: int) -> "GrowingPolicy":
        kind = GrowingScorer if ALGORITHMS[algorithm].load().estimates_rewards else GrowingPolicy
        policy = kind(algorithm, tuple(settings.items()))
        policy._reserve(max(1, action_count))
        return policy

    @property
    def is_hashed(self) -> bool:
        return ALGORITHMS[self.algorithm].load().layout == "hashed"

    def decide(self, features: SparseRows, offered: ActionSet) -> Ints:
        widened = self._widened(offered, len(features))
        return self.inner.decide(self._placed(features), widened)

    def distribution(self, features: SparseRows, offered: ActionSet) -> Distribution:
        widened = self._widened(offered, len(features))
        return self.inner.distribution(self._placed(features), widened)

    def update(self, log: Log[SparseRows], *, live: bool = False) -> None:
        done = 0
        while done < len(log):
            part = log.take(slice(done, min(len(log), done + self.until_review)))
            inner_log = self._inner_log(part)
            earlier_alarms = alarms_of(self.inner)
            if live:
                self.inner.learn(inner_log)
            else:
                self.inner.update(inner_log)
            if alarms_of(self.inner) > earlier_alarms:
                self.memory = ()  # A rebuild must not bring back the world from before the change.
            self.memory = (*self.memory, ReplayBuffer.of(part))
            self.until_review -= len(part)
            if not self.until_review:
                self._review()
            done += len(part)

    def learn(self, log: Log[SparseRows]) -> None:
        self.update(log, live=True)

    def is_sound(self, count: int) -> bool:
        """Whether the fields from a file agree. The `inner` policy is checked separately."""
        low, high = self.reward_range
        sizes = count <= self.capacity <= 2 * MAX_GROWING_ACTIONS and self.until_review > 0 and low <= high
        shaped = self.scaling.shape == (2, *self.columns.shape)
        return sizes and shaped and all(part.is_sound(self.capacity) for part in self.memory)

    def _review(self) -> None:
        rows = ReplayBuffer.latest(self.memory)
        self.memory = (rows,)
        self.until_review = 1 + len(rows) // 10
        low, high = self.reward_range
        slack = _SLACK * (high - low)
        lacking = np.setdiff1d(self._commonest(rows, _COMMON, _MOST_COLUMNS // 2), self.columns)
        outside = rows.rewards.min() < low - slack or rows.rewards.max() > high + slack
        if len(lacking) or outside or _KEPT_ROWS > len(rows) >= 2 * self.built_from:
            self._rebuild()

    def _reserve(self, count: int) -> None:
        if count > self.capacity:
            check_limit(self.algorithm, count, MAX_GROWING_ACTIONS, "actions", "Use shortlist.")
            self.capacity = max(_LEAST_CAPACITY, 2 * count)
            self._rebuild()

    def _rebuild(self) -> None:
        algorithm: OnlineAlgorithm = make_algorithm(ALGORITHMS[self.algorithm].load(), dict(self.settings), 0)
        rows = ReplayBuffer.latest(self.memory) if self.memory else None
        if not rows:
            self.inner = algorithm.new_policy(self.capacity, len(self.columns) + 1)
            return
        earlier_span = np.ptp(self.reward_range)
        self.columns = self._commonest(rows, _RARE, _MOST_COLUMNS)
        self.scaling = self._moments(rows.features)
        self.built_from = len(rows)
        self.reward_range = (float(rows.rewards.min()), float(rows.rewards.max()))
        # The change detector has seen these rows. It sits out while they are learned again, and then goes on.
        detector = rescaled(detector_of(self), earlier_span / (np.ptp(self.reward_range) or 1))
        inner: Any = algorithm.new_policy(self.capacity, len(self.columns) + 1)
        inner = replace(inner, detector=new_detector(False)) if len(detector) else inner
        # The latest tenth comes first, since `kernel-ucb` takes its landmarks from its first rows.
        order = np.roll(np.arange(len(rows)), len(rows) // 10)
        inner.learn(self._inner_log(rows.as_log(self.capacity).take(order)))
        self.inner = replace(inner, detector=detector) if len(detector) else inner

    def _moments(self, rows: SparseRows) -> Floats:
        """Each column's centre and scale, from the rows that have it. An indicator stays as it is."""
        places, known = self._places(rows)
        values = rows.values[known].astype(np.float64)
        counts = np.bincount(places, minlength=len(self.columns))
        means = sum_by_group(places, values, len(counts)) / counts
        deviations = np.sqrt(sum_by_group(places, (values - means[places]) ** 2, len(counts)) / counts)
        varies = deviations > 1e-6 * np.abs(means)
        return np.where(varies, [means, deviations], [0 * means, np.maximum(np.abs(means), 1)])

    def _places(self, rows: SparseRows) -> tuple[Ints, Bools]:
        """The columns of the entries that have one, and which those are."""
        places = self.columns.searchsorted(rows.indices)
        known = np.append(self.columns, -1)[places] == rows.indices
        return places[known], known

    def _commonest(self, rows: ReplayBuffer, share: float, most: int) -> Ints:
        hashes, counts = np.unique(rows.features.indices, return_counts=True)
        order = np.argsort(-counts, kind="stable")[:most]
        return np.sort(hashes[order][counts[order] >= max(2, share * len(rows))])

    def _inner_log(self, log: Log[SparseRows]) -> Log[SparseRows]:
        offered = self._widened(replace(log.offered, usable=None), len(log))
        low, high = self.reward_range
        rewards = (log.rewards - low) / (high - low or np.inf)
        if not isinstance(self, GrowingScorer):
            rewards = rewards.clip(0, 1)
        return Log(self._placed(log.features), log.actions, rewards, log.propensities, offered)

    def _widened(self, offered: ActionSet, rows: int) -> ActionSet:
        """The offered actions, with the spare ones barred. This may replace the `inner` policy."""
        self._reserve(offered.count)
        allowed: Bools = np.zeros((rows, self.capacity), bool)
        allowed[:, : offered.count] = offered.mask
        return ActionSet(self.capacity, allowed)

    def _placed(self, rows: SparseRows) -> SparseRows:
        width = len(self.columns)
        places, known = self._places(rows)
        centres, scales = self.scaling[:, places]
        scaled = ((rows.values[known] - centres) / scales).clip(-_CLIP, _CLIP)
        if self.is_hashed:  # A hashed policy takes the rare features too.
            values = rows.values.copy()
            values[known] = scaled
            return replace(rows, values=values)
        placed = SparseRows(np.append(0, known.cumsum())[rows.indptr], places, scaled)
        ones = SparseRows.one_hot(np.full(len(rows), width))
        return replace(SparseRows.side_by_side([placed, ones], len(rows)), width=width + 1)


@dataclass
class GrowingScorer(GrowingPolicy):
    def scores(self, features: SparseRows, offered: ActionSet) -> Floats:
        widened = self._widened(offered, len(features))
        table = cast(EstimatesRewards, self.inner).scores(self._placed(features), widened)
        low, high = self.reward_range
        return low + (high - low) * table[:, : offered.count]
