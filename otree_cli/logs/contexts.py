"""Read the rows that a policy is to decide for, in the way that its training log was read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from otree_cli.core.arrays import ActionFeatures
from otree_cli.core.errors import InputError, listing
from otree_cli.core.log import ActionSet
from otree_cli.features.selection import Features
from otree_cli.io.formats.vw import ELIGIBLE
from otree_cli.io.table import Table
from otree_cli.logs.eligibility import ActionLists, read_lists
from otree_cli.logs.outcomes import read_prices
from otree_cli.logs.roles import optional_column
from otree_cli.logs.schema import Schema


class Contexts(NamedTuple):
    """Encoded features, and the actions on offer in each row."""

    features: Any
    offered: ActionSet
    """Which of the actions that the policy knows are allowed."""
    names: Sequence[str]
    """The names of the known actions, followed by any new ones."""
    listed: ActionSet
    """Which of all the `names` are allowed. Exploration draws from these."""


def eligibility_column(table: Table, schema: Schema, stated: str | None) -> str | None:
    if stated == "none":
        return None
    if table.sparse is not None:
        return ELIGIBLE
    if stated is None and "eligible" in table.facts.roles:
        return table.facts.roles["eligible"]
    return optional_column(table, stated, schema.roles.eligible, "allowed actions")


def missing_eligibility(schema: Schema) -> str:
    return f"There is no column {schema.roles.eligible!r}, so every action is allowed."


def read_contexts(table: Table, schema: Schema, eligible: str | None) -> tuple[Contexts, Features]:
    """The table's contexts, and its features before encoding."""
    if (table.actions is None) != schema.named_actions:
        forms = ("a table or single-line text", "multi-line text or dsjson, with each row's own actions")
        trained, table_form = forms if schema.named_actions else reversed(forms)
        if not schema.named_actions and schema.encoder.takes_new_columns:
            raise InputError(
                "This policy needs each row's own actions, as a service's database has them. For a table, "
                "fit a policy to its log."
            )
        raise InputError(f"The policy was trained on {trained}, and {table.source} is {table_form}.")
    features = schema.encoder.read(table)
    lists = read_lists(table, eligibility_column(table, schema, eligible), schema.actions)
    contexts = contexts_of(schema.encoder.encode(features), lists, schema, table.actions, ())
    return with_prices(contexts, table, schema), features


def with_prices(contexts: Contexts, table: Table, schema: Schema) -> Contexts:
    prices = read_prices(table, schema.roles.price_columns, schema.actions)
    return contexts if prices is None else contexts._replace(offered=replace(contexts.offered, prices=prices))


def contexts_of(
    features: Any,
    lists: ActionLists,
    schema: Schema,
    row_actions: ActionFeatures | None,
    new: Sequence[str],
) -> Contexts:
    """Pair features with their allowed actions. `new` names listed actions that the policy lacks."""
    known = schema.actions if row_actions is None else tuple(map(str, range(row_actions.counts.max())))
    names = (*known, *new)
    allowed = lists.allowed(names, len(known))
    among_known = None if allowed is None else allowed[:, : len(known)]
    offered = schema.offer(len(lists.codes), len(known), among_known, row_actions)
    return Contexts(features, offered, names, ActionSet(len(names), allowed))


def check_choosable(contexts: Contexts, table: Table | None = None) -> None:
    """Refuse a row that allows none of the policy's actions."""
    allowed = contexts.offered.allowed
    if allowed is not None and len(bad := np.flatnonzero(~allowed.any(axis=1))):
        place = table.place(bad) if table else "The context"
        known = listing(contexts.names[: contexts.offered.count])
        raise InputError(f"{place}: none of the policy's actions is allowed. It has {known}.")
