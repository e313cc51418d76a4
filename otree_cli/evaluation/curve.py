"""The curve of gain against spend, from held-out scores."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.evaluation.budget import Steps
from otree_cli.evaluation.intervals import Interval
from otree_cli.evaluation.values import Judged
from otree_cli.io.spelling import fold

_POINTS = 20
_CONTROL = re.compile(
    r"0|no|none|false|control|ctrl|holdout|hold.out|baseline|placebo|nothing|untreated|no[ _-].+"
)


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


def control_action(actions: Sequence[str], baseline: int | None, stated: bool) -> int | None:
    """Without prices, the action that counts as no treatment."""
    named = (number for number, name in enumerate(actions) if _CONTROL.fullmatch(fold(name)))
    return baseline if stated and baseline is not None else next(named, baseline)


def spend_curve(judged: Judged, prices: Floats, control: int | None, actions: Sequence[str]) -> Curve | None:
    priced = bool(np.ptp(prices) > 0)
    log = judged.log
    if judged.scores is None or log.action_count < 2 or (control is None and not priced):
        return None
    costs = prices if priced else 1.0 * (np.arange(log.action_count) != control)
    offered = log.offered.without_rare(np.bincount(log.actions, minlength=log.action_count)).mask
    tables = [table for table in (judged.scores, judged.rival_scores) if table is not None]
    steps, *rival = [Steps.of(np.where(offered, table, -np.inf), costs) for table in tables]
    if not len(steps.rows):
        return None
    base = judged.robust(steps.start)
    least = costs[steps.start].mean()
    rows = len(log)
    # At random, the money goes to the one paid action that gains the most for it.
    blanket = [np.where(log.mask[:, action], action, steps.start) for action in np.unique(steps.actions)]
    offers = [((judged.robust(chosen) - base).mean(), costs[chosen].mean() - least) for chosen in blanket]
    paying = [(gain, cost) for gain, cost in offers if cost > 0] or [(0.0, 1.0)]

    def point(count: int) -> CurvePoint:
        spend = float(steps.spent[count - 1] / rows) if count else 0.0
        earned = judged.robust(steps.after(count))
        others = (other.after(other.affordable(spend * rows)) for other in rival)
        swings = [judged.by_unit(earned - judged.robust(chosen)) for chosen in others]
        gain = judged.mean(earned - base, sum(float(swing @ swing) for swing in swings))
        at_random = max(gain * min(1, spend / cost) for gain, cost in paying)
        return CurvePoint(float(least) + spend, gain.interval(), float(at_random))

    stop = point(steps.worthwhile)
    end = rows * max(stop.spend - least, max(paying)[1])
    counts = dict.fromkeys(steps.affordable(end * number / _POINTS) for number in range(_POINTS + 1))
    start = actions[int(np.bincount(steps.start).argmax())]
    return Curve(priced, start, [point(count) for count in counts], stop)
