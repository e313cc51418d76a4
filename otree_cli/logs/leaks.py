"""Find features that give the outcome away, as `conversion` does for `visit`."""

import math

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.errors import LogWarning, listing
from otree_cli.core.log import Log
from otree_cli.features.columns import Categories
from otree_cli.features.selection import Features
from otree_cli.logs.roles import Roles

_LEAST_ROWS = 30
_LOG_CHANCE = math.log(1e-6)


class LeakTest:
    """Looks for a cut on one feature that covers every action, and within which the reward never varies.

    An honest feature can be a strong predictor, but it favours some action. A cut counts if it has 30
    rows or more, and its constant reward has a chance below 1e-6 under each of two actions.
    """

    def __init__(self, actions: Ints, rewards: Floats) -> None:
        self._actions = actions
        self._rewards = rewards
        self._counts = np.bincount(actions)

    def in_numbers(self, values: Floats) -> bool:
        """Tries the missing rows, and the run of constant reward at each end of the range."""
        missing = np.isnan(values)
        if missing.all():
            return self._gives_away(missing)
        cuts = [missing]
        for ordered in (values, -values):
            first = self._rewards[np.nanargmin(ordered)]
            cuts.append(ordered < ordered[(self._rewards != first) & ~missing].min(initial=np.inf))
        return any(map(self._gives_away, cuts))

    def in_categories(self, codes: Ints) -> bool:
        common = np.flatnonzero(np.bincount(codes + 1) >= _LEAST_ROWS)[:200] - 1
        return any(self._gives_away(codes == code) for code in common)

    def _gives_away(self, cut: Bools) -> bool:
        rewards = self._rewards[cut]
        if len(rewards) < _LEAST_ROWS or np.ptp(rewards) > 0:
            return False
        inside = np.bincount(self._actions[cut], minlength=len(self._counts))
        # An action logged once need not be there.
        if ((inside == 0) & (self._counts * cut.mean() >= 3)).any():
            return False
        alike = np.bincount(self._actions, self._rewards == rewards[0], len(self._counts))
        log_chances = inside * np.log(np.maximum(alike, 1) / np.maximum(self._counts, 1))
        return bool((log_chances < _LOG_CHANCE).sum() >= 2)


def leaking_columns(log: Log[Features]) -> list[str]:
    test = LeakTest(log.actions, log.rewards)
    leaks = (
        log.features.source_of(name)
        for name, column in log.features.columns.items()
        if (test.in_categories(column.codes) if isinstance(column, Categories) else test.in_numbers(column))
    )
    return list(dict.fromkeys(leaks))


def leak_warnings(log: Log[Features], roles: Roles) -> list[LogWarning]:
    leaks = leaking_columns(log)
    message = (
        f"{listing(map(repr, leaks))} may give {roles.outcome!r} away: some of its values settle the "
        f"outcome under every action. If it is known only afterwards, add --drop {','.join(leaks)}; if it "
        "is known beforehand, name it in --features."
    )
    return [LogWarning("leak", message)] if leaks else []
