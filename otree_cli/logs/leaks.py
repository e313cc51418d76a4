"""Find features that give the outcome away, as `conversion` does for `visit`."""

import csv
import io
import math
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.errors import LogWarning, listing
from otree_cli.core.log import Log
from otree_cli.features.columns import Categories
from otree_cli.features.selection import Features
from otree_cli.logs.roles import Roles

_LEAST_ROWS = 30
_LOG_CHANCE = math.log(1e-6)
_EXACT = 0.03
"""A formula may miss by this share of the reward's spread, which leaves room for rounded parts."""
_FORMULA_ROWS = 3000
_MOST_TERMS = 150
_MOST_PRODUCTS = 3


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
        """Whether the missing rows, or the run of constant reward at either end of the range, leak."""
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


def formula_columns(columns: Mapping[str, Floats], rewards: Floats, actions: Ints) -> list[str]:
    """The columns of a formula that gives the reward: a weighted sum, with products, or a product of powers.

    The formula is fitted to half the rows. It must fit the rest almost exactly, whatever the action.
    """
    if len(rewards) < 2 * _LEAST_ROWS or not columns:
        return []
    names = list(columns)[: min(_MOST_TERMS, len(rewards) // 8)]
    matrix = np.nan_to_num(np.column_stack([columns[name] for name in names]).astype(np.float64))
    terms = _formula(matrix, rewards, actions)
    nonzero = np.flatnonzero(rewards)
    if not terms and len(nonzero) >= 2 * _LEAST_ROWS:
        logs = np.log(np.where(matrix[nonzero] == 0, 1, np.abs(matrix[nonzero])))
        terms = _formula(logs, np.log(np.abs(rewards[nonzero])), actions[nonzero])
    return [names[place] for place in sorted(terms)]


def _formula(matrix: Floats, targets: Floats, actions: Ints) -> set[int]:
    """The columns of an exact least-squares fit, if any. Products of two columns are added greedily."""
    if not np.ptp(targets[::2]) or not np.ptp(targets[1::2]):
        return set()
    inputs = (matrix - matrix[::2].mean(axis=0)) / np.maximum(matrix[::2].std(axis=0), 1e-12)
    targets = (targets - targets[::2].mean()) / targets[::2].std()
    single = inputs[::2]
    squares = single * single
    norms = np.sqrt(np.maximum(squares.T @ squares, 1e-12))
    sources = [{place} for place in range(matrix.shape[1])]
    for _ in range(_MOST_PRODUCTS + 1):
        fitted = inputs[::2]
        slopes = np.linalg.solve(fitted.T @ fitted + 1e-6 * np.eye(len(sources)), fitted.T @ targets[::2])
        residuals = targets - inputs @ slopes
        if np.abs(residuals[1::2]).mean() < _EXACT * np.abs(targets[1::2]).mean():
            needed = [term for term, slope in zip(sources, slopes, strict=True) if abs(slope) > _EXACT / 2]
            return set() if _depends_on(residuals, actions) else set().union(*needed)
        fits = np.abs(single.T @ (single * residuals[::2, None])) / norms
        one, other = np.unravel_index(fits.argmax(), fits.shape)
        product = inputs[:, one] * inputs[:, other]
        inputs = np.column_stack([inputs, product - product[::2].mean()])
        sources.append({int(one), int(other)})
    return set()


def _depends_on(residuals: Floats, actions: Ints) -> bool:
    """Whether some action's mean residual is four standard errors off, and by more than rounding."""
    counts = np.maximum(np.bincount(actions), 1)
    means = np.abs(np.bincount(actions, residuals)) / counts
    return bool((means > 4 * residuals.std() / np.sqrt(counts) + 1e-5).any())


def _leaks(log: Log[Features], rewards: Floats, capped: bool) -> list[str]:
    test = LeakTest(log.actions, rewards)
    # The time is known before the action, although nothing may sell at night.
    of_time = {name for derived in log.features.derived if derived.is_time for name in derived.names}
    columns = {name: cells for name, cells in log.features.columns.items() if name not in of_time}
    leaks = [
        name
        for name, column in columns.items()
        if (test.in_categories(column.codes) if isinstance(column, Categories) else test.in_numbers(column))
    ]
    rows = np.flatnonzero((rewards > rewards.min()) & (rewards < rewards.max()) | (not capped))
    rows = rows[:: 1 + len(rows) // _FORMULA_ROWS]
    numbers = {name: cells[rows] for name, cells in columns.items() if not isinstance(cells, Categories)}
    leaks += formula_columns(numbers, rewards[rows], log.actions[rows])
    return list(dict.fromkeys(map(log.features.source_of, leaks)))


def _leaks_by_outcome(log: Log[Features], roles: Roles) -> dict[str, list[str]]:
    by_name = {roles.measure: _leaks(log, log.rewards, bool(roles.winsorize))}
    if log.outcomes is not None:
        by_name |= {name: _leaks(log, log.outcomes[:, n], False) for n, name in enumerate(roles.outcomes)}
    return {outcome: leaks for outcome, leaks in by_name.items() if leaks}


def leaking_columns(log: Log[Features], roles: Roles) -> list[str]:
    return list(dict.fromkeys(name for leaks in _leaks_by_outcome(log, roles).values() for name in leaks))


def leak_warnings(log: Log[Features], roles: Roles, dropped: Sequence[str]) -> list[LogWarning]:
    outcomes = _leaks_by_outcome(log, roles)
    leaks = list(dict.fromkeys(name for names in outcomes.values() for name in names))
    message = (
        f"{listing(map(repr, leaks))} may give {listing(map(repr, outcomes))} away, since the outcome "
        "follows from that under every action. If it is known only afterwards, give "
        f"{drop_flag(dropped, leaks)}; if it is known beforehand, name it in --features with the others."
    )
    return [LogWarning("leak", message)] if leaks else []


def drop_flag(dropped: Sequence[str], more: Sequence[str]) -> str:
    """A --drop option, quoted for a shell. It repeats the `dropped`, since a second --drop replaces them."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(dict.fromkeys([*dropped, *more]))
    return f"--drop {shlex.quote(line.getvalue())}"
