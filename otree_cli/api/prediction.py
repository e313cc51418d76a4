"""`predict`: write an action for each row, a chunk at a time."""

from collections.abc import Sequence

import numpy as np

from otree_cli.api.policy import Policy
from otree_cli.core.errors import check_number
from otree_cli.core.listener import Listener
from otree_cli.core.seeds import stream
from otree_cli.features.columns import plain_columns
from otree_cli.features.roles import LOGGED_ACTION, SUPERSEDED
from otree_cli.io.source import Input
from otree_cli.io.spelling import fold, unescape_formula
from otree_cli.io.table import Table
from otree_cli.io.writing import CsvWriter


def write_decisions(
    policy: Policy,
    contexts: Input,
    writer: CsvWriter,
    keep: Sequence[str],
    scores: bool,
    epsilon: float | None,
    seed: int,
    listener: Listener,
) -> int:
    """`keep` names the columns to carry through, or is `["all"]`. Returns the number of rows."""
    if epsilon is not None:
        check_number("--epsilon", epsilon, 0, 1)
    old = [
        policy.roles.action,
        policy.roles.outcome,
        policy.roles.propensity,
        "action",
        "reward",
        "propensity",
        LOGGED_ACTION,
    ]
    renamed = (
        {"action": LOGGED_ACTION} if epsilon is None else {fold(name): SUPERSEDED + name for name in old}
    )
    dialect, random, actions = (
        contexts.dialect,
        stream(seed, "explore"),
        np.array(policy.actions, object),
    )
    carried: dict[str, str] | None = None
    rows = 0
    for table in contexts.chunks():
        if carried is None:
            carried = _carried(table, keep, renamed, listener)
            text = [table.find(name) for name, kind in policy.encoder.kinds.items() if kind == "text"]
            dialect.plain_numbers = plain_columns(table) - {*carried, *text}
        features = policy.encoder.read(table)
        chosen, propensities = policy.choose(features), np.ones(len(table))
        if epsilon:
            from otree_cli.simulation.logging import explore

            chosen, propensities = explore(chosen, len(actions), epsilon, random)
        columns = {
            new: list(map(unescape_formula, table.text(name).tolist())) for name, new in carried.items()
        }
        columns["action"] = actions[chosen].tolist()
        if epsilon is not None:
            columns["propensity"] = [f"{propensity:.12g}" for propensity in propensities]
        if scores:
            for name, column in zip(
                actions, policy.roles.sign * policy.expected_rewards(features).T, strict=True
            ):
                columns[f"score_{name}"] = [f"{score:.8g}" for score in column]
        writer.write(columns)
        rows += len(table)
        listener.progress("predicting", table.position, contexts.size, in_bytes=True)
    if dialect.empty_rows:
        listener.notice(
            f"{dialect.empty_rows:,} row(s) with only empty cells got no action. Use --keep to match rows "
            "by an id."
        )
    return rows


def _carried(
    table: Table, keep: Sequence[str], renamed: dict[str, str], listener: Listener
) -> dict[str, str]:
    """Each kept column's name in the output.

    Exploring output is the next log, where an earlier decision or result must not pass for the new one.
    """
    everything = list(keep) == ["all"] and "all" not in table.columns
    carried = {
        name: name
        for name in (table.columns if everything else [table.require(name, " to keep") for name in keep])
    }
    for name in carried:
        if fold(name) in renamed:
            carried[name] = renamed[fold(name)]
            while carried[name] in table.columns:
                carried[name] = SUPERSEDED + carried[name]
            listener.notice(f"The input's column {name!r} is written as {carried[name]!r}.")
    return carried
