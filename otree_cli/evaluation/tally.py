"""Running counts and sums of a scored log, which may arrive in any number of chunks."""

import math
from dataclasses import replace

import numpy as np

from otree_cli.core.arrays import Bools, Floats, unique
from otree_cli.core.errors import InputError
from otree_cli.core.log import ENOUGH_ROWS
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.sums import EstimatorSums
from otree_cli.features.columns import Categories
from otree_cli.logs.periods import Periods

LEAST_EVENTS = 10
"""The fewest rewarded rows, and the fewest units, that an interval needs."""
_TAIL_ROWS = 60
_TAIL_SHARE = 0.2
"""The tail is the most extreme rewards: so many, or this share of those that differ from the median."""
_LIGHT_ROWS = 2.5
_HEAVY_ROWS = 40
_HEAVY_INDEX = 0.6
"""The fewest `variance_rows` for a light and a heavy tail, which looks tame if it lacks its largest values.

These three were set by the intervals' coverage, on normal, lognormal and Pareto rewards and on real spend.
"""
_MOST_SEGMENTS = 50
_SEGMENT_GROUPS = 4096
_ROWS, _NET, _CHOSEN, _BARRED, _GROSS, _WEIGHTS, _RATIOS, _SQUARED_RATIOS, _EVENTS = range(9)
"""Each action's sums. Rewards are net or gross of prices, and `_BARRED` counts rows that did not allow it."""
_REWARDS, _SCORES = range(2)
"""Second and fourth moments are kept of the rewards, and of the policy's doubly robust scores."""
_ENDS = unique(np.ceil(1.1 ** np.arange(300)))
"""The ends of stretches that grow by a tenth, so that a stream of any length can tell its latest rows."""
_LATEST = 1 / 3
_MARGIN = 1.5
"""Standard errors added. One would cover the latest rows' gain; the final policy has learned more still."""


class Tally:
    """One outcome's sums. `whole` values actions on all rows, and `valuation` policies on held-out rows."""

    def __init__(self, groups: int, periods: int) -> None:
        self._extremes = np.zeros(0)
        self.groups = groups
        self.periods = periods
        self.whole = EstimatorSums(groups, periods)
        self.valuation = self.whole
        self.rows = self.matches = self.rare_rows = self._off_median = 0
        self._squared_weights = 0.0
        self._by_action: Floats = np.zeros((_EVENTS + 1, 0))
        self.lowest = np.inf
        self.highest = -np.inf
        self.smallest_propensity = 1.0
        self._ratios = self._squared_ratios = 0.0  # Sums of the policy's importance weights.
        self._squares, self._fourths = np.zeros((2, 2))
        self._scatter = self._sample_scatter = 0.0
        self._usual: float | None = None
        self._unusual_matches = self._matches_at_lowest = 0

    def add(self, scored: ScoredLog, outcomes: Floats) -> None:
        """`outcomes` are the rewards before prices."""
        log = scored.log
        count = log.action_count
        people = scored.people
        if not self.rows:
            self.named = log.offered.named
            positive_weights = None if log.weights is None else log.weights + 1e-12
            self._centre = np.average(log.rewards, weights=positive_weights)
            self._median = np.median(outcomes)
            self._usual = float(self._median) if (outcomes == self._median).mean() >= 0.9 else None
        numbers = self.rows + np.arange(len(log)) if log.units is None else log.units
        groups = (numbers % self.groups).astype(np.int64)
        self.whole.add(scored, groups)
        known = self._by_action.shape[1]
        self._by_action = np.pad(self._by_action, ((0, 0), (0, count - known)))
        if log.allowed is not None:
            self._by_action[_BARRED, known:] = self.rows
            self._by_action[_BARRED] += people @ ~log.allowed
        distances = np.abs(outcomes - self._median)
        self._off_median += int(people[distances > 0].sum())
        least = self._extremes[0] if len(self._extremes) == _TAIL_ROWS else 0
        far = distances > least
        extremes = np.repeat(distances[far], people[far].clip(max=_TAIL_ROWS).astype(np.intp))
        self._extremes = np.sort(np.append(self._extremes, extremes))[-_TAIL_ROWS:]
        sampling_weights = np.ones(len(log)) if log.weights is None else log.weights
        weights = sampling_weights * people
        sums = {_ROWS: people, _NET: weights * log.rewards, _GROSS: weights * outcomes, _WEIGHTS: weights}
        ratios = (1 if scored.damping is None else scored.damping) / log.propensities
        sums |= {_RATIOS: people * ratios, _SQUARED_RATIOS: people * ratios**2}
        sums[_EVENTS] = people if self._usual is None else people * (outcomes != self._usual)
        for place, terms in sums.items():
            self._by_action[place] += np.bincount(log.actions, terms, count)
        self.rare_rows += int(people.sum() if self._usual is None else people[outcomes != self._usual].sum())
        self._squared_weights += float((weights * sampling_weights * ratios).sum())
        squares = weights * (log.rewards - self._centre) ** 2
        self._scatter += squares.sum()
        self._sample_scatter += float(sampling_weights @ squares)
        self.rows += int(people.sum())
        self.smallest_propensity = min(self.smallest_propensity, log.propensities.min())
        if outcomes.min() < self.lowest:
            self.lowest = outcomes.min()
            self._matches_at_lowest = 0
        self.highest = max(self.highest, outcomes.max())
        if scored.held_out is not None:
            rows = np.flatnonzero(scored.held_out)
            if self.valuation is self.whole:
                self.valuation = EstimatorSums(self.groups, self.periods)
            if not len(rows):
                return
            scored = scored.take(rows)
            outcomes = outcomes[rows]
            self.valuation.add(scored, groups[rows])
        self._add_choices(scored, outcomes)

    def _add_choices(self, scored: ScoredLog, outcomes: Floats) -> None:
        log = scored.log
        chosen = scored.choices[0]
        evidence = scored.evidence(None)
        if scored.damping is not None and not scored.is_opaque:
            evidence = replace(evidence, weights=evidence.weights * scored.damping)
        matches = evidence.weights > 0
        people = scored.people
        ratios = people * evidence.weights
        if scored.target is None:
            shares = people if scored.chances is None else ratios
            self._by_action[_CHOSEN] += np.bincount(chosen, shares, log.action_count)
        else:
            self._by_action[_CHOSEN] += people @ scored.target
        self._ratios += ratios.sum()
        self._squared_ratios += float(ratios @ evidence.weights)
        self.matches += int(people[matches].sum())
        squares = (np.array([log.rewards, evidence.corrected(evidence.weights)]) - self._centre) ** 2
        if log.weights is not None:
            squares[_SCORES] *= log.weights**2
        self._squares += squares @ people
        self._fourths += (squares * squares) @ people
        if self._usual is not None:
            # All rare losses count, since a policy may gain by avoiding them.
            unusual = (outcomes > self._usual) & matches | (outcomes < self._usual)
            self._unusual_matches += int(people[unusual].sum())
        self._matches_at_lowest += int(people[matches & (outcomes == self.lowest)].sum())

    @property
    def counts(self) -> Floats:
        return self._by_action[_ROWS, :]

    @property
    def means(self) -> Floats:
        """Two rows: each action's mean reward net of prices, and before them."""
        return np.asarray(self._by_action[[_NET, _GROSS]] / np.maximum(self._by_action[_WEIGHTS], 1e-300))

    @property
    def has_rows(self) -> Bools:
        """The actions that were logged often enough for an interval."""
        return np.asarray(self.counts >= min(LEAST_EVENTS, self.counts.max()))

    @property
    def chosen(self) -> Floats:
        return self._by_action[_CHOSEN, :]

    @property
    def nameable(self) -> Bools:
        """The actions that may be called the best: always allowed, and logged often enough."""
        enough = self.counts >= min(ENOUGH_ROWS, self.counts.max() / 2)
        return np.asarray(enough & self.always_allowed & self.named)

    @property
    def effective_sample_size(self) -> float:
        return float(self._ratios**2 / self._squared_ratios) if self.matches else 0.0

    @property
    def effective_rows(self) -> Floats:
        """The effective sample size of always taking each action."""
        return np.asarray(
            self._by_action[_RATIOS] ** 2 / np.maximum(self._by_action[_SQUARED_RATIOS], 1e-300)
        )

    @property
    def events(self) -> int:
        """The matching rows that were rewarded, or where nine rows in ten have one outcome, had another."""
        return self.matches - self._matches_at_lowest if self._usual is None else self._unusual_matches

    def evidence_for(self, constant: int | None) -> tuple[int, int]:
        """The rows that match the policy, and their `events`. One `constant` action has all its rows."""
        if constant is None or not self.periods:
            return self.matches, self.events
        return int(self.counts[constant]), int(self._by_action[_EVENTS, constant])

    @property
    def variance_rows(self) -> float:
        """The rows that in effect carry the variance, `(Σ d²)² / Σ d⁴`, of rewards or DR scores if fewer."""
        rows = self._squares**2 / np.maximum(self._fourths, 1e-300)
        # Adaptive intervals allow for large weights themselves.
        return float(rows[_REWARDS] if self.periods else rows.min())

    @property
    def tail_index(self) -> float:
        """Hill's estimate, from the most extreme rewards. At 0.5, the variance would be infinite."""
        extremes = self._extremes[-max(2, int(_TAIL_SHARE * self._off_median)) :]
        return float(np.log(extremes / extremes[0]).mean()) if len(extremes) else 0.0

    @property
    def has_extreme_rewards(self) -> bool:
        """Whether a few rewards carry the variance, which capping them would mend."""
        few = self._squares[_REWARDS] ** 2 < _HEAVY_ROWS * self._fourths[_REWARDS]
        return bool(few and self.tail_index > 0)

    @property
    def has_heavy_tails(self) -> bool:
        return self.variance_rows < (_HEAVY_ROWS if self.tail_index > _HEAVY_INDEX else _LIGHT_ROWS)

    @property
    def is_enough(self) -> bool:
        """Whether a further outcome or a segment can get intervals. `unseen_variance` covers rare events."""
        steady = not (self.has_heavy_tails and self.has_extreme_rewards)
        return steady and self.valuation.units >= 2 * LEAST_EVENTS

    @property
    def unseen_variance(self) -> float:
        """The variance that two more rare outcomes would add. With very few, an interval needs it."""
        if self.rare_rows >= 3 * LEAST_EVENTS or self._usual is None:
            return 0.0
        size = self.highest - self.lowest or 1
        return 2 * size**2 * self._squared_weights / self.rows * np.count_nonzero(self.counts)

    @property
    def row_worth(self) -> float:
        """How many rows of the population tell as much of the mean reward as one row of a weighted sample."""
        mean_weight = self._by_action[_WEIGHTS].sum() / self.rows
        return float(mean_weight * self._scatter / self._sample_scatter) if self._sample_scatter else 1.0

    @property
    def reward_deviation(self) -> float:
        return math.sqrt(self._squares[_REWARDS] / self.chosen.sum())

    @property
    def always_allowed(self) -> Bools:
        return np.asarray(self._by_action[_BARRED] == 0)


class LearningCurve:
    """The policy's gain over the log, summed over each stretch of rows.

    It shows how far progressive validation, which scores each row before learning it, understates a policy.
    """

    def __init__(self) -> None:
        self._rows = 0
        self._sums: Floats = np.zeros((3, len(_ENDS)))

    def add(self, scored: ScoredLog) -> None:
        log = scored.log
        weights = np.ones(len(log)) if log.weights is None else log.weights
        gains = weights * (scored.dr_scores(None) - log.rewards)
        stretches = _ENDS.searchsorted(self._rows + np.arange(len(log)), "right")
        self._sums += [np.bincount(stretches, terms, len(_ENDS)) for terms in (weights, gains, gains * gains)]
        self._rows += len(log)

    @property
    def understatement(self) -> float:
        """How much more the latest rows gained than all did, with a margin."""
        weight, gain, squares = self._sums.sum(axis=1)
        late_weight, late_gain, _ = self._sums[:, (1 - _LATEST) * self._rows < _ENDS].sum(axis=1)
        if not late_weight:
            return 0.0
        error = math.sqrt(squares / weight * max(0, 1 / late_weight - 1 / weight))
        return max(0.0, float(late_gain / late_weight - gain / weight) + _MARGIN * error)


class Tallies:
    """A tally for the reward, one for each further outcome, and one for the reward in each segment."""

    def __init__(self, groups: int, outcomes: int, periods: Periods | None) -> None:
        self.periods = periods
        self.reward = Tally(groups, len(periods or ()))
        self.outcomes = [Tally(groups, self.reward.periods) for _ in range(outcomes)]
        self.segments: dict[str, Tally] = {}
        self.learning = LearningCurve()
        """Empty, unless each row is scored by a policy that learned from earlier ones."""

    def add(self, scored: ScoredLog, before_prices: Floats, segments: Categories | None) -> None:
        self.reward.add(scored, before_prices)
        for number, tally in enumerate(self.outcomes):
            outcome = scored.outcome(number)
            tally.add(outcome, outcome.log.rewards)
        if segments is None:
            return
        names = ["(blank)", *segments.names]
        present = unique(segments.codes)
        if len({*self.segments, *(names[code + 1] for code in present)}) > _MOST_SEGMENTS:
            raise InputError(
                f"--by takes a column of at most {_MOST_SEGMENTS} values. Group its values first."
            )
        log = scored.log
        plain = ScoredLog(
            log, [log.actions], scored.modelled, copies=scored.copies, sequential=scored.sequential
        )
        plain = replace(plain, periods=scored.periods, damping=scored.damping)
        for code in present:
            rows = np.flatnonzero(segments.codes == code)
            groups = min(self.reward.groups, _SEGMENT_GROUPS)
            tally = self.segments.setdefault(names[code + 1], Tally(groups, self.reward.periods))
            tally.add(plain.take(rows), before_prices[rows])
