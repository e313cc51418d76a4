"""The A/B test's result: each action's average effect and lift against the control."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats
from otree_cli.core.errors import InputError, check_choice
from otree_cli.evaluation.intervals import TAIL, Interval, Sums
from otree_cli.evaluation.sums import EstimatorSums
from otree_cli.evaluation.tally import LEAST_EVENTS, Tally
from otree_cli.io.spelling import fold, match_labels

LOGGED = "logged"
"""The baseline that goes on as the log did. In place of an action's number it is None."""
_CONTROL = re.compile(
    r"0|no|none|false|off|ctrl|holdout|hold.out|baseline|placebo|nothing|untreated|no[ _-].+"
    r"|(?:.+[ _-])?control(?:[ _-].+)?|old(?:[ _-].+)?|original|current|default|status.quo"
)
_FAR_MORE = 1.5
"""An action with this many times the rows of every other is the usual one."""


def stated_action(stated: str, actions: Sequence[str], tally: Tally) -> int | None:
    """The number of the action that --baseline names, or None for `best` and `logged`."""
    if (named := match_labels([stated], actions)[0]) < 0:
        check_choice("baseline", stated, [*actions, "best", LOGGED])
        return None
    if not tally.always_allowed[named]:
        raise InputError(f"--baseline {stated} is not allowed on every row. Use --baseline logged.")
    return named


def named_control(actions: Sequence[str]) -> list[int]:
    """The actions whose names suggest a control, such as `placebo` or `no_mail`."""
    return [number for number, name in enumerate(actions) if _CONTROL.fullmatch(fold(name))]


def find_control(
    actions: Sequence[str], known: Bools, nameable: Bools, counts: Floats, prices: Floats
) -> int | None:
    """An action named like a control; or among the cheapest, the usual one, or else the first by name.

    The outcomes have no say, so the comparisons with it need no allowance for its choice. If the named one is
    not `known` for everyone, no other takes its name. A 0 among many numbers is no such name.
    """
    named = [action for action in named_control(actions) if counts[action]]
    if usable := [
        action for action in named if nameable[action] or (known[action] and actions[action] != "0")
    ]:
        return usable[0]
    if any(actions[action] != "0" and counts[action] >= LEAST_EVENTS for action in named):
        return None
    if not nameable.any():
        return None
    cheapest = np.flatnonzero(nameable & (prices == prices[nameable].min())).tolist()
    usual, *others = sorted(cheapest, key=lambda action: -counts[action])
    if others and counts[usual] > _FAR_MORE * counts[others[0]]:
        return int(usual)
    return int(min(cheapest, key=lambda action: actions[action]))


@dataclass(frozen=True)
class Effects:
    """Each action's effect against the control, in the tally's units, with simultaneous intervals."""

    differences: dict[int, Interval]
    lifts: dict[int, Interval | None]

    @classmethod
    def of(cls, tally: Tally, known: Bools, control: int | None, families: int = 1) -> "Effects":
        """Bonferroni's correction is over the actions, and over this many `families` of such tables."""
        shown = [action for action in np.flatnonzero(tally.has_rows).tolist() if known[action]]
        if control is not None and control not in shown:
            return cls({}, {})
        tail = TAIL / families / max(1, len(shown) - (control is not None))
        whole = tally.whole
        base = whole.always(control)
        gaps = {action: whole.always(action) - base for action in shown}
        unseen = {action: 0.0 if action == control else tally.unseen_variance for action in shown}
        differences = {a: whole.mean(gaps[a], unseen[a]).interval(tail, tail) for a in shown}
        enough = tally.rare_rows >= LEAST_EVENTS
        lifts = {a: _lift(whole, gaps[a], base, tail, unseen[a]) if enough else None for a in shown}
        return cls(differences, lifts)

    def named(self, actions: Sequence[str], sign: int = 1) -> tuple[dict[str, Interval | None], ...]:
        """The differences and the lifts, by name, with None for what the log cannot show."""
        return tuple(
            {name: effect.times(sign) if (effect := table.get(n)) else None for n, name in enumerate(actions)}
            for table in (self.differences, self.lifts)
        )


def _lift(
    values: EstimatorSums, gap: Sums, base: Sums, tail: float, extra_variance: float
) -> Interval | None:
    """Fieller's interval for the gap over the size of the base. There is none if the base may be 0.

    The lift's interval leaves out 0 just when the gap's does.
    """
    level = values.mean(base)
    mean = values.mean(gap, extra_variance)
    if not level.value or math.isnan(level.value):
        return None
    if not mean.error:
        return Interval(*[mean.value / abs(level.value)] * 3)
    size = abs(level.value)
    both = values.mean(gap + base * math.copysign(1, level.value), extra_variance)
    covariance = (both.error**2 - mean.error**2 - level.error**2) / 2
    interval = mean.interval(tail, tail)
    ends = []
    for side, end in ((-1, interval.low), (1, interval.high)):
        critical = ((end - mean.value) / mean.error) ** 2
        square = size**2 - critical * level.error**2
        if square <= 0:
            return None
        middle = mean.value * size - critical * covariance
        root = math.sqrt(max(middle**2 - square * (mean.value**2 - critical * mean.error**2), 0))
        ends.append((middle + side * root) / square)
    return Interval(mean.value / size, *ends)
