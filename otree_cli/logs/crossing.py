"""Find units that should keep one action and have several, as after a faulty join or a change of device.

Units that get a fresh draw on each visit have several actions too, and are sound. So are those of a
cross-over trial. What tells them apart is how many are crossed, and whether each row has its own outcome.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, unique
from otree_cli.core.errors import Caution, LogWarning, listing
from otree_cli.core.log import Log
from otree_cli.features.columns import has_words
from otree_cli.features.dates import DAY
from otree_cli.features.selection import ID_NAME
from otree_cli.io.spelling import fold
from otree_cli.io.table import Table
from otree_cli.logs.roles import RECIPE, Roles
from otree_cli.logs.structure import read_times, unit_keys, unit_numbers

_EXPERIMENT = re.compile(
    r".*(?:experiment|a.?b.?test|split.?test|feature.?flag).*"
    r"|(?:test|study|expt?|flag)[ _.-]?(?:id|name|key|code|slug)"
)
_BARE_EXPERIMENT = ("test", "study")
_VISIT = re.compile(r"session|visit|day|date|week|month|period|wave|round|campaign|request")
_DEVICE = re.compile(r"device|cookie|browser|anon|platform")
_FEW = 0.01
_FEW_ROWS = 0.05
"""Crossed units are left out if they have under these shares of the units and of the rows."""
_MOST_VALUES = 50
_STICKY_Z = 6
_OPPOSED_Z = 3.3
"""Z-scores for fewer and for more crossed units than fresh draws would give."""


@dataclass(frozen=True)
class Crossing:
    unit: str
    keys: Ints
    """The crossed units' keys."""
    units: int
    row_share: float
    """The share of the rows that the crossed units have."""
    sample_share: float
    """The share of the log's units that were looked at."""
    separators: list[str]
    """The columns within each of whose values a unit keeps one action."""

    @property
    def are_few(self) -> bool:
        return len(self.keys) < _FEW * self.units and self.row_share < _FEW_ROWS

    @property
    def is_left_out(self) -> bool:
        return self.are_few and self.sample_share == 1

    def without(self, table: Table) -> Table:
        """The rows of the other units, if the crossed ones are left out."""
        if not self.is_left_out:
            return table
        return table.take(np.flatnonzero(~np.isin(unit_keys(table, self.unit), self.keys)))

    def warning(self, roles: Roles) -> LogWarning:
        share = len(self.keys) / self.units
        count = f"{'' if self.sample_share == 1 else 'About '}{len(self.keys) / self.sample_share:,.0f}"
        message = f"{count} value(s) of {self.unit!r} ({share:.2%}, with {self.row_share:.1%} of the rows)"
        message += " have more than one action"
        if self.separators:
            message += f", and one for each {listing(map(repr, self.separators), 3)}"
        if self.are_few:
            fate = "They are left out." if self.is_left_out else "They are too few to matter, and stay in."
            return Caution("crossed_units", f"{message}. {fate}")
        remedy = f"Keep one experiment, and each unit's first assignment: {RECIPE}"
        option = "--per-unit none" if roles.per_unit else "--unit none"
        return LogWarning(
            "crossed_units",
            f"{message}, so the actions' effects are mixed up. {remedy} If each row was a draw of its own, "
            f"with its own outcome, give {option}.",
        )


def telling_columns(names: Iterable[str]) -> list[str]:
    """The columns that `find_crossing` needs most, for a log that is too large to hold."""
    return [
        name
        for name in names
        if _names_a_visit(name) or _EXPERIMENT.fullmatch(fold(name)) or fold(name) in _BARE_EXPERIMENT
    ]


def _names_a_visit(name: str) -> bool:
    return bool(_VISIT.search(fold(name)) or ID_NAME.search(name)) and not _DEVICE.search(fold(name))


def experiment_columns(table: Table, roles: Roles) -> list[str]:
    """The columns that are named like an experiment's id, and have a few values."""

    def is_named(name: str) -> bool:
        if fold(name) in _BARE_EXPERIMENT:
            return has_words(table, name)
        return bool(_EXPERIMENT.fullmatch(fold(name))) and not _VISIT.search(fold(name))

    named = (name for name in table.columns if name not in roles.feedback_columns and is_named(name))
    return [name for name in named if 1 < len(table.distinct(name)[0]) <= _MOST_VALUES]


def find_crossing(
    table: Table, log: Log[None], unit: str, roles: Roles, sample_share: float, *, is_sure: bool
) -> Crossing | None:
    """`table` and `log` have a row for each of the file's, and all the rows of each unit that they have.

    Unless it `is_sure` that equal values mean one unit, some have several actions by chance.
    """
    units = unit_numbers(table, unit)
    crossed = _have_several(units, log.actions)
    if not crossed.any():
        return None
    rows = np.flatnonzero(crossed[units])
    is_copied = _outcomes_are_copied(units[rows], log.take(rows), float(np.median(log.rewards)))
    drawn = roles.rule != "estimate"  # Where nothing was random, a unit may keep to an action by choice.
    is_sticky = drawn and is_sure and _are_sticky(units, log)
    is_opposed = drawn and _are_opposed(units, log, crossed)
    experiments = set(experiment_columns(table, roles))
    if not (roles.per_unit or is_copied or is_sticky or is_opposed or experiments):
        return None

    def separates(codes: Ints) -> bool:
        return not _have_several(_pairs(units[rows], codes[rows]), log.actions[rows]).any()

    free = [name for name in table.columns if name not in (unit, *roles.feedback_columns)]
    separators = {name: codes for name in free if separates(codes := table.distinct(name)[1])}
    # A column that follows from the action, such as the page that was shown, explains nothing.
    separators = {
        name: codes for name, codes in separators.items() if _have_several(log.actions, codes).any()
    }
    if not (roles.per_unit or is_copied or is_opposed or experiments & separators.keys()):
        visits = [codes for name, codes in separators.items() if _names_a_visit(name)]
        if roles.time and separates(days := (read_times(table, roles.time) // DAY).astype(np.int64)):
            visits.append(days)
        if not is_sticky or any(_are_drawn_by_visit(units, codes, log) for codes in visits):
            return None
    named = [name for name, codes in separators.items() if codes.max() < _MOST_VALUES]
    named.sort(key=lambda name: name not in experiments)
    keys = unique(unit_keys(table.take(rows), unit))
    return Crossing(unit, keys, len(crossed), len(rows) / len(log), sample_share, named)


def _pairs(units: Ints, codes: Ints) -> Ints:
    """A number from 0 for each distinct pair."""
    return np.unique(units * (np.ptp(codes) + 1) + codes - codes.min(), return_inverse=True)[1]


def _have_several(groups: Ints, values: Ints | Floats) -> Bools:
    """Whether each group has more than one value."""
    any_one = np.zeros(groups.max() + 1, values.dtype)
    any_one[groups] = values
    return np.asarray(np.bincount(groups, values != any_one[groups]) > 0)


def _outcomes_are_copied(units: Ints, log: Log[None], usual: float) -> bool:
    """Whether crossed units have one outcome under all their actions, beyond those with the `usual` one."""
    pairs = _pairs(units, log.actions)
    means = (np.bincount(pairs, log.rewards) / np.bincount(pairs))[pairs].astype(np.float32)
    telling = np.bincount(units, log.rewards != usual) > 0
    return bool(telling.sum() >= 10 and _have_several(units, means)[telling].mean() < 0.05)


def _excess(crossed: Bools, chances: Floats) -> float:
    """The z-score of the number of crossed units, given each unit's chance of it."""
    return float((crossed.sum() - chances.sum()) / np.sqrt(chances @ (1 - chances) + 1e-9))


def _are_sticky(units: Ints, log: Log[None]) -> bool:
    """Whether under half as many units are crossed as fresh draws would leave, at the least."""
    likeliest = np.zeros(units.max() + 1)
    np.maximum.at(likeliest, units, log.propensities)
    chances = 1 - likeliest ** np.maximum(np.bincount(units) - 1, 0)
    crossed = _have_several(units, log.actions)
    return bool(crossed.sum() < chances.sum() / 2 and _excess(crossed, chances) < -_STICKY_Z)


def _are_opposed(units: Ints, log: Log[None], crossed: Bools) -> bool:
    """Whether some units are crossed more often than fixed chances allow. In a cross-over trial, most are."""
    if crossed.mean() > 0.5 or log.chances_vary:
        return False
    sizes, places = np.unique(np.bincount(units), return_inverse=True)
    shares = np.bincount(log.actions) / len(log)
    chances = np.clip(1 - (shares ** sizes[:, None]).sum(axis=1), 0, 1)[places]
    return _excess(crossed, chances) > _OPPOSED_Z


def _are_drawn_by_visit(units: Ints, visits: Ints, log: Log[None]) -> bool:
    first = np.unique(_pairs(units, visits), return_index=True)[1]
    return not _are_sticky(units[first], log.take(first))
