"""What each column of a log is for: a role, a feature, or nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from otree_cli.core.arrays import Ints, unique
from otree_cli.core.log import Log
from otree_cli.features.columns import has_words, read_categories
from otree_cli.features.derived import LogTime
from otree_cli.features.selection import (
    ID_NAME,
    Features,
    LeftOut,
    Selection,
    reason_to_leave_out,
    select_features,
)
from otree_cli.features.times import read_log_time, with_time
from otree_cli.io.lists import holds_lists
from otree_cli.io.table import Table
from otree_cli.logs.leaks import leaking_columns
from otree_cli.logs.roles import Roles, optional_column, record_columns
from otree_cli.logs.source import LogSource
from otree_cli.logs.structure import (
    IDENTICAL,
    action_correlation,
    find_time,
    find_unit,
    names_a_person,
    unit_keys,
)

_MOST_NEW = 0.5
"""If more of the rows than this are their unit's first, the units tell too little to be features."""


@dataclass(frozen=True)
class Columns:
    roles: Roles
    features: Features
    """The features of the sample rows from which the roles were inferred."""
    left_out: dict[str, LeftOut]
    balance_columns: tuple[str, ...]
    ids: list[str]
    units_return: bool
    timestamps: list[str]


def find_columns(table: Table, log: Log[None], source: LogSource, *, whole: bool, continued: bool) -> Columns:
    """Find the unit, the time and the features. Unless the table is the `whole` log, constant ones stay."""
    options = source.options
    earlier = source.policy.roles if source.policy else source.roles
    features_named = options.features is not None
    records = record_columns(table, source.roles)
    keeps_records = features_named or table.sparse is not None
    records = [] if keeps_records else [name for name in records if name not in source.decisions]
    decided = [*source.decisions, *filter(None, [source.probability])]
    reserved = [*source.roles.feedback_columns, *decided, *records]
    facts = table.facts
    usable = table.columns if facts.unit_or_time is None else facts.unit_or_time
    free = [name for name in usable if name not in reserved]
    # A dropped column may still be the unit or the time.
    reasons = {name: reason_to_leave_out(source.totals or table, name) for name in free}
    event = facts.row_id  # The rows of a page share it.
    if event in reasons:
        reasons[event] = LeftOut.ID
    timestamps = [name for name in free if reasons[name] is LeftOut.TIMESTAMP]
    time = _role_column(table, options.time, earlier.time, "time", lambda: find_time(table, timestamps))
    excluded = dict.fromkeys(records, LeftOut.RECORD)
    if event in reasons:
        excluded[event] = LeftOut.ID
    if time:
        excluded[time] = LeftOut.TIME
    excluded = dict.fromkeys(source.varying_in_unit, LeftOut.VARIES_IN_UNIT) | excluded
    if source.totals:  # Each of its rows is repeated, and so is its id.
        excluded |= {name: why for name, why in reasons.items() if why in (LeftOut.ID, LeftOut.INDEX)}
    unusable = reserved if features_named else [*reserved, *excluded]
    selection = _selection(table, source, continued)
    log_time = None if time in map(table.find, selection.drop) else _log_time(table, time, source, whole)
    features, left_out = select_features(table, selection, unusable, whole=whole, time=log_time)

    texts = {derived.column for derived in features.derived if derived.kind != "date"}
    candidates = [name for name in free if name not in texts and (not source.totals or names_a_person(name))]
    ids = [name for name in candidates if reasons[name] in (LeftOut.ID, LeftOut.ID_OR_TEXT)]
    ids.sort(key=lambda name: name == event)  # A stream follows only the first.
    unit = source.roles.unit
    if not source.roles.per_unit:
        detect = partial(find_unit, table, candidates, ids, log)
        by_features = options.unit == IDENTICAL
        unit = IDENTICAL if by_features else _role_column(table, options.unit, earlier.unit, "unit", detect)
    balance = [name for _, name in source.roles.price_columns]
    if unit and unit in features.columns and not ID_NAME.search(unit) and not has_words(table, unit):
        balance.append(unit)
    units_return = False
    if unit and unit not in (time, IDENTICAL):
        chosen = unit in features.columns if features_named else unit not in map(table.find, selection.drop)
        units_return = (
            chosen
            and unit != event
            and (table.sparse is None or facts.features_came_first)
            and _units_return(table, unit, bool(time or features_named), log, source.roles)
        )
        if not units_return:
            excluded[unit] = LeftOut.UNIT
        elif table.sparse is None and unit not in features.columns:
            features = replace(features, columns=features.columns | {unit: read_categories(table, unit)})
            left_out.pop(unit, None)
    if decided and not features_named and not facts.features_came_first:
        # With no policy to go by, an outcome among the columns would bias the reward model.
        excluded |= dict.fromkeys(leaking_columns(log.with_features(features), source.roles), LeftOut.LEAK)
    if not features_named:
        kept = [name for name in features.columns if features.source_of(name) not in excluded]
        columns = {name: features.columns[name] for name in kept}
        derived = tuple(part for part in features.derived if part.column not in excluded)
        features = replace(features, columns=columns, derived=derived)
        if log_time:
            features = with_time(features, log_time)
    used = set(map(features.source_of, features.columns))
    left_out |= {name: reason for name, reason in excluded.items() if name not in used}
    balance = [name for name in balance if name not in features.columns]
    roles = replace(source.roles, unit=unit, time=time)
    return Columns(roles, features, left_out, tuple(balance), ids, units_return, timestamps)


def _units_return(table: Table, unit: str, will_return: bool, log: Log[None], roles: Roles) -> bool:
    """Whether the unit is a feature too.

    It is where units come back for a fresh draw, and either a time shows that they `will_return` or the user
    says so by naming the unit as a feature. It is also where propensities are estimated and a unit's actions
    vary, since the unit may be what steered them.
    """
    if roles.per_unit or not (will_return or roles.rule == "estimate"):
        return False
    keys = unit_keys(table, unit)
    return len(unique(keys)) <= _MOST_NEW * len(keys) and actions_vary(keys, log, roles)


def actions_vary(keys: Ints, log: Log[None], roles: Roles) -> bool:
    """Whether rows with one key each had their own draw. Estimated chances may differ from key to key."""
    correlation = action_correlation(np.unique(keys, return_inverse=True)[1], log)
    return correlation < (0.9 if roles.rule == "estimate" else 0.1)


def _log_time(table: Table, name: str | None, source: LogSource, whole: bool) -> LogTime | None:
    """The time, if features may come from it. A unit's first event may follow its action, so that may not."""
    if not name or table.sparse is not None or source.roles.per_unit:
        return None
    return read_log_time(table, name, 1 if whole else source.rows / len(source.first))


def _role_column(
    table: Table, stated: str | None, earlier: str | None, role: str, detect: Callable[[], str | None]
) -> str | None:
    if stated is not None and stated.lower() == "none":
        return None
    return optional_column(table, stated, earlier, role) or detect()


def _selection(table: Table, source: LogSource, continued: bool) -> Selection:
    """Which columns may be features: the policy's, if any. Others may be outcomes, and bias a model."""
    options = source.options
    if (
        source.policy is None
        or table.sparse is not None
        or (table.facts.features_came_first and not source.policy.encoder.columns)
    ):
        return Selection(options.features, options.drop, options.text)
    kinds = {table.find(name): kind for name, kind in source.policy.encoder.kinds.items()}
    text = [name for name in table.columns if kinds.get(name) in ("text", "answer")]
    text = [name for name in text if kinds[name] == "text" or has_words(table, name)]
    text = [name for name in text if not holds_lists(table, name)]
    takes_more = options.features is not None or (continued and source.policy.encoder.takes_new_columns)
    used = {*kinds, *map(table.find, source.policy.encoder.list_items.by_list)}
    unused = [] if takes_more else [name for name in table.columns if name not in used]
    return Selection(options.features, [*options.drop, *unused], [*options.text, *text])
