"""What each column of a log is for: a role, a feature, or nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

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


@dataclass
class Hindsight:
    """What a stream found out too late, and knows on its next try."""

    guess: bool = True
    """Whether the first rows may be trusted to show all actions and the range of the rewards."""
    unit: str | None = None


class RestartError(Exception):
    """A stream has added to its hindsight, and must start again."""


@dataclass(frozen=True)
class Schema:
    roles: Roles
    features: Features
    """Of the rows that the schema was found from."""
    left_out: dict[str, str]
    watched: list[str]
    """Columns that are no features, but must not predict the action either."""

    @property
    def ids(self) -> list[str]:
        return [name for name, why in self.left_out.items() if why.startswith("an id")]


def find_schema(
    table: Table,
    log: Log[None],
    roles: Roles,
    options: LogOptions,
    earlier: Policy | None,
    others: Sequence[str],
    *,
    whole: bool,
) -> Schema:
    """`others` are columns of decisions. Unless the table is the `whole` log, constant columns stay."""
    taken, records = reserved_columns(table, roles)
    records = [
        name for name in records if options.features is None and table.sparse is None and name not in others
    ]
    taken = [*taken, *others, *records]
    features, left_out = select_features(table, selection_for(table, options, earlier), taken, whole=whole)
    free = [name for name in table.columns if name not in taken and table.sparse is None]
    # A dropped column may still be the unit or the time.
    reasons = {
        name: reason_to_leave_out(table, name) if name not in features.columns else None for name in free
    }
    stamps = [name for name in free if reasons[name] == TIMESTAMP]
    ids = [name for name in free if (reasons[name] or "").startswith("an id")]
    time = _role(
        table, options.time, earlier and earlier.roles.time, "the time", lambda: find_time(table, stamps)
    )
    # Each row of a table of totals stands for many.
    unit = _role(
        table,
        options.unit,
        earlier and earlier.roles.unit,
        "the unit",
        lambda: find_unit(table, free, ids, log),
    )
    vouched = options.features is not None
    gone = {
        name: why
        for name, why in ((unit, "the unit"), (time, "the time"))
        if name and not (vouched and name in features.columns)
    }
    if (
        others and not vouched
    ):  # With no policy to go by, an outcome among the columns would bias the reward model.
        gone |= dict.fromkeys(leaking_columns(log.with_features(features)), "gives the outcome away")
    watched = [
        name for name in (unit,) if name in features.columns and name not in ids and not ID_NAME.search(name)
    ]
    features = replace(
        features, columns={name: column for name, column in features.columns.items() if name not in gone}
    )
    left_out |= dict.fromkeys(records, "records a decision or its result") | gone
    return Schema(
        replace(roles, unit=unit, time=time),
        features,
        left_out,
        [name for name in watched if name in gone and not has_words(table, name)],
    )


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
    text = [name for name in table.columns if kinds.get(name, "number") != "number"]
    text = [name for name in text if kinds[name] == "text" or has_words(table, name)]
    unused = [name for name in table.columns if name not in kinds]
    return Selection(None, [*stated.drop, *unused], [*stated.text, *text])
