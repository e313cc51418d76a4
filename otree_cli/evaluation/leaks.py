"""Find features that give the outcome away, as `conversion` does for `visit`."""

import math

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints

_LEAST_ROWS = 30
_LOG_CHANCE = math.log(1e-6)


class LeakTest:
    """Looks for a cut on one feature that covers every action, and within which the reward never varies.

    An honest feature can be a strong predictor, but it favours some action. A cut counts if it has 30
    rows or more, and its constant reward has a chance below 1e-6 under each of two actions.
    """

    def __init__(self, actions: Ints, rewards: Floats) -> None:
        self._actions, self._rewards = actions, rewards
        self._counts = np.bincount(actions)

    def in_numbers(self, values: Floats) -> bool:
        """Tries the missing rows, and the run of constant reward at each end of the range."""
        missing = np.isnan(values)
        cuts = [missing]
        for ordered in (values, -values) if not missing.all() else ():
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
