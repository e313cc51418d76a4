"""The curve of gain against spend, from held-out scores, and a test of the ranking behind it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Ints, unique
from otree_cli.core.threads import map_rows
from otree_cli.evaluation.intervals import Interval
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.spending import Steps, paid

_POINTS = 20


@dataclass(frozen=True)
class CurvePoint:
    """A row's mean spend, and its gain net of prices, beside that of spending as much at random."""

    spend: float
    gain: Interval
    random: float


@dataclass(frozen=True)
class Curve:
    """Gains are over each row's cheapest action. Without prices, the spend is the share of rows treated."""

    priced: bool
    start: str
    points: list[CurvePoint]
    stop: CurvePoint
    """Where the policy expects more spending to stop paying. The held-out rewards had no say in it."""
    ranked: str
    """The action that `ranking` is about: the one that does best at random."""
    ranking: Interval
    """What giving it in the policy's order gains over a random order, averaged over all shares treated."""
    start_varies: bool
    """Whether `start` is only the commonest of the rows' cheapest actions."""

    @property
    def start_words(self) -> str:
        return "each row's cheapest action" if self.start_varies else repr(self.start)


def spend_curve(
    scored: ScoredLog,
    prices: Floats,
    control: int | None,
    actions: Sequence[str],
    saved: tuple[ScoredLog, Ints] | None,
) -> Curve | None:
    """The Qini curve, if there are prices or a control. The `saved` choices give the spend at `stop`."""
    log = scored.log
    priced = bool(np.ptp(prices) > 0) or log.offered.prices is not None
    if scored.scores is None or log.action_count < 2 or (control is None and not priced):
        return None

    def costs_on(rows: ScoredLog) -> Floats:
        by_row = rows.log.offered.prices
        fixed = prices if priced else 1.0 * (np.arange(log.action_count) != control)
        return fixed if by_row is None else fixed + by_row

    costs = costs_on(scored)
    offered = log.offered.without_rare(np.bincount(log.actions, minlength=log.action_count)).mask
    tables = [table for table in (scored.scores, scored.other_fold_scores) if table is not None]
    steps, *other_fold = map_rows(
        lambda table: Steps.of(np.where(offered, table, -np.inf), costs), tables, len(log)
    )
    if not len(steps.rows):
        return None
    base = scored.dr_scores(steps.start)
    least = paid(costs, steps.start).mean()
    rows = len(log)
    # At random, the money goes to the one paid action that gains the most for it.
    blanket = {int(a): np.where(log.mask[:, a], a, steps.start) for a in unique(steps.actions)}
    offers = {
        action: (scored.mean(scored.dr_scores(chosen) - base).value, paid(costs, chosen).mean() - least)
        for action, chosen in blanket.items()
    }
    paying = [(gain, cost) for gain, cost in offers.values() if cost > 0] or [(0.0, 1.0)]

    def point(count: int, spend: float | None = None) -> CurvePoint:
        held_out = float(steps.spent[count - 1] / rows) if count else 0.0
        spend = held_out if spend is None else max(spend, 0.0)
        chosen = steps.after(count)
        other_choices = (other.after(other.affordable(held_out * rows)) for other in other_fold)
        fold_gaps = [scored.by_unit(scored.fold_gaps(chosen, other)) for other in other_choices]
        gain = scored.mean(scored.dr_scores(chosen) - base, sum(float(gaps @ gaps) for gaps in fold_gaps))
        at_random = max(gain * min(1, spend / cost) for gain, cost in paying)
        return CurvePoint(float(least + spend), gain.interval(), float(at_random))

    saved_spend = None
    if saved:
        sample, saved_choices = saved
        saved_spend = paid(costs_on(sample), saved_choices).mean() - least
    stop = point(steps.worthwhile, saved_spend)
    _, blanket_cost = max(paying)
    end = rows * max(stop.spend - least, blanket_cost)
    counts = dict.fromkeys(steps.affordable(end * number / _POINTS) for number in range(_POINTS + 1))
    start = actions[int(np.bincount(steps.start).argmax())]
    ranked = max(offers, key=offers.__getitem__)
    ranking = _ranking(scored, scored.scores, steps.start, blanket[ranked], learned=saved is not None)
    points = map_rows(point, counts, rows)
    return Curve(priced, start, points, stop, actions[ranked], ranking, bool(np.ptp(steps.start)))


def _ranking(scored: ScoredLog, scores: Floats, start: Ints, treated: Ints, *, learned: bool) -> Interval:
    """The Qini form of the rank-weighted average treatment effect (Yadlowsky and others 2021)."""
    rows = np.flatnonzero(start != treated)
    priorities = np.nan_to_num(scores[rows, treated[rows]] - scores[rows, start[rows]])
    largest = np.abs(np.clip(priorities, -1e100, 1e100)).max(initial=0) or 1
    if scored.fold_numbers is not None:
        # A fold whose rows favour an action is scored by models that favour it less, which is no ranking.
        folds = scored.fold_numbers[rows]
        priorities = priorities - np.bincount(folds, priorities)[folds] / np.bincount(folds)[folds]
    _, places = np.unique((priorities / largest).round(6), return_inverse=True)
    weights = np.ones(len(rows)) if scored.log.weights is None else scored.log.weights[rows] + 1e-12
    tied = np.bincount(places, weights) / weights.sum()
    ranks = (tied.cumsum() - tied / 2 - 0.5)[places]
    effects = (scored.dr_scores(treated) - scored.dr_scores(start))[rows]
    terms = np.zeros(len(start))
    terms[rows] = ranks * (effects - (effects @ weights) / (weights.sum() or 1))
    sums = scored.by_unit(terms)
    # Where rows teach the ranking of other rows, one that was fitted to noise doubles the variance.
    return scored.mean(terms, float(((sums - sums.mean()) ** 2).sum()) if learned else 0.0).interval()
