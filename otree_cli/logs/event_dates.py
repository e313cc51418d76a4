"""Find rewards that are dated before their action, which a join of assignments and events lets in."""

import contextlib
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.features.dates import DAY, read_dates
from otree_cli.io.spelling import fold
from otree_cli.io.table import Table
from otree_cli.logs.roles import Roles
from otree_cli.logs.structure import assignment_times, unit_keys

_NO_REWARD = re.compile(r"first|last|latest|prev|prior|sign|regist|join|birth|born|since|due|next|plan|sched")
_NO_ACTION = re.compile(
    r"last|latest|prev|sign|regist|birth|born|due|next|plan|sched|churn|cancel"
    r"|(?<![a-z])end|expir|renew|up[dg]|export"
)
"""Names of dates that are not the reward's, and not the action's."""
_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?([-+])(\d\d):?(\d\d)?$")
_CLOCK_SKEW = 60
"""The seconds by which two systems' clocks may differ."""


class EventDates(NamedTuple):
    """The column that dates each row's action, and those that may date its reward."""

    assigned: str
    events: list[str]

    def gaps(self, table: Table) -> Floats:
        """The seconds from each row's action to its latest event, or NaN. A bare date counts whole days."""
        assigned = _seconds(table, self.assigned)
        gaps = np.full(len(table), np.nan)
        for name in self.events:
            event = _seconds(table, name)
            has_clocks = (assigned % DAY > 0).any() and (event % DAY > 0).any()
            gaps = np.fmax(gaps, event - assigned if has_clocks else (event // DAY - assigned // DAY) * DAY)
        return gaps

    def count_early(self, table: Table, rewards: Floats, roles: Roles) -> tuple[int, int]:
        """How many rewards are dated before their action, and how many are dated at all."""
        gaps = self.gaps(table)
        if roles.per_unit in ("sum", "max"):  # An early 0 changes neither.
            gaps = gaps[rewards != 0]
        return int((gaps < -_CLOCK_SKEW).sum()), int((~np.isnan(gaps)).sum())


def find_event_dates(
    table: Table, rewards: Floats, roles: Roles, timestamps: Sequence[str], dropped: Collection[str | None]
) -> EventDates | None:
    """Pair the action's date with the reward's, among the `timestamps` of a table with the file's own rows.

    A reward's date is blank where there is no reward, or differs between the rows of one assignment. A date
    such as a sign-up's does neither.
    """
    if len(timestamps) < 2:
        return None
    dates = {}
    for name in timestamps:
        with contextlib.suppress(InputError):
            dates[name] = read_dates(table, name)[0]
    named = assignment_times(dates)
    likely = [name for name in dates if name not in dropped and not _NO_ACTION.search(fold(name))]
    has_unit = roles.unit in table.columns
    keys = unit_keys(table, str(roles.unit)) if has_unit else np.arange(len(table))
    changes = {name: _changes_within_units(keys, seconds) for name, seconds in dates.items()}
    for assigned in named[:1] or likely:
        others = [name for name in dates if name != assigned]
        recent = [name for name in others if name not in named and not _NO_REWARD.search(fold(name))]
        events = [name for name in others if _is_blank_without_reward(np.isnan(dates[name]), rewards)]
        events = events or [name for name in recent if changes[name] > 5 * changes[assigned]]
        if events and named:
            return EventDates(assigned, events)
        # Under another name, the date may be of anything. Rewards on both sides of it settle that.
        gaps = EventDates(assigned, events).gaps(table)
        if np.count_nonzero(gaps > 0) > 0.05 * np.count_nonzero(gaps < 0) > 0:
            return EventDates(assigned, events)
    return None


def _changes_within_units(keys: Ints, seconds: Floats) -> int:
    order = np.argsort(keys, kind="stable")
    return int(((np.diff(keys[order]) == 0) & (np.abs(np.diff(seconds[order])) > 0)).sum())


def _is_blank_without_reward(blank: Bools, rewards: Floats) -> bool:
    rewarded = rewards != 0
    return bool(0 < blank.mean() < 1 and rewarded[blank].mean() < 0.05 and rewarded[~blank].mean() > 0.9)


def _seconds(table: Table, name: str) -> Floats:
    """Seconds since 1970, in UTC where the cells give their offset. A column with no dates is all NaN."""
    try:
        seconds = read_dates(table, name)[0]
    except InputError:
        return np.full(len(table), np.nan)
    first = table.take(np.flatnonzero(~np.isnan(seconds))[:1]).text(name)
    if not any(map(_OFFSET.search, first.tolist())):
        return seconds
    spellings, codes = table.distinct(name)
    zones = map(_OFFSET.search, spellings)
    minutes = [int(f"{zone[1]}1") * (60 * int(zone[2]) + int(zone[3] or 0)) if zone else 0 for zone in zones]
    return np.asarray(seconds - 60 * np.array(minutes)[codes])
