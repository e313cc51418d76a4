"""What each column of a log is for: a role, a feature, or nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from otree_cli.api.head import LogHead
from otree_cli.api.options import LogOptions
from otree_cli.api.policy import Policy
from otree_cli.core.log import Log
from otree_cli.evaluation.leaks import leaking_columns
from otree_cli.features.columns import has_words
from otree_cli.features.roles import Roles, reserved_columns
from otree_cli.features.selection import (
    ID_NAME,
    TIMESTAMP,
    Features,
    Selection,
    reason_to_leave_out,
    select_features,
)
from otree_cli.features.structure import find_time, find_unit
from otree_cli.io.table import Table


@dataclass(frozen=True)
class Schema:
    roles: Roles
    features: Features
    """Of the rows that the schema was found from."""
    left_out: dict[str, str]
    watched: list[str]
    """Columns that are no features, but must not predict the action either."""
    ids: list[str]


def find_schema(
    table: Table, log: Log[None], head: LogHead, earlier: Policy | None, others: Sequence[str], *, whole: bool
) -> Schema:
    """`others` are columns of decisions. Unless the table is the `whole` log, constant columns stay."""
    roles = head.roles
    options = head.options
    vouched = head.options.features is not None
    taken, records = reserved_columns(table, roles)
    records = [name for name in records if not vouched and table.sparse is None and name not in others]
    taken = [*taken, *others, *records]
    free = [
        name for name in table.columns if name not in taken and (table.sparse is None or name == "Timestamp")
    ]
    # A dropped column may still be the unit or the time.
    reasons = {
        name: reason_to_leave_out(table if head.totals is None else head.totals, name) or "" for name in free
    }
    stamps = [name for name in free if reasons[name] == TIMESTAMP]
    time = _role(
        table,
        options.time,
        earlier.roles.time if earlier else None,
        "the time",
        lambda: find_time(table, stamps),
    )
    gone = dict.fromkeys(records, "records a decision or its result") | ({time: "the time"} if time else {})
    if head.totals is not None:  # Each of its rows is repeated, and so is its id.
        gone |= {name: reasons[name] for name in free if reasons[name] in ("an id", "an unnamed index")}
    selection = selection_for(table, options, earlier)
    features, left_out = select_features(table, selection, [*taken, *(() if vouched else gone)], whole=whole)
    made = {derived.column for derived in features.derived if derived.kind == "words"}
    ids = [
        name
        for name in free
        if reasons[name].startswith("an id") and name not in made and head.totals is None
    ]
    candidates = [name for name in free if name not in made and head.totals is None]
    unit = _role(
        table,
        options.unit,
        earlier.roles.unit if earlier else None,
        "the unit",
        lambda: find_unit(table, candidates, ids, log),
    )
    watched = (
        [unit] if unit in features.columns and not ID_NAME.search(unit) and not has_words(table, unit) else []
    )
    gone |= {unit: "the unit"} if unit and unit != time else {}
    if others and not vouched:
        # With no policy to go by, an outcome among the columns would bias the reward model.
        gone |= dict.fromkeys(leaking_columns(log.with_features(features)), "gives the outcome away")
    if not vouched:
        columns = {
            name: column for name, column in features.columns.items() if features.source_of(name) not in gone
        }
        features = replace(
            features, columns=columns, derived=tuple(d for d in features.derived if d.column not in gone)
        )
    used = set(map(features.source_of, features.columns))
    left_out |= {name: why for name, why in gone.items() if name not in used}
    return Schema(replace(roles, unit=unit, time=time), features, left_out, watched, ids)


def _role(
    table: Table, stated: str | None, earlier: str | None, role: str, find: Callable[[], str | None]
) -> str | None:
    if stated is not None:
        return None if stated.lower() == "none" else table.require(stated, f" for {role}")
    return (earlier and table.find(earlier)) or find()


def selection_for(table: Table, options: LogOptions, earlier: Policy | None) -> Selection:
    """A reward model takes the policy's columns. Others may be outcomes, and would bias it."""
    stated = options.selection
    if earlier is None or table.sparse is not None or stated.features is not None:
        return stated
    kinds = {table.find(name): kind for name, kind in earlier.encoder.kinds.items()}
    text = [name for name in table.columns if kinds.get(name) in ("text", "answer")]
    text = [name for name in text if kinds[name] == "text" or has_words(table, name)]
    unused = [name for name in table.columns if name not in kinds]
    return Selection(None, [*stated.drop, *unused], [*stated.text, *text])
