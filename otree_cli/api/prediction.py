"""`predict`: an action for each row, a chunk at a time."""

import numbers
import secrets
import warnings
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from otree_cli.api.options import by_action
from otree_cli.api.policy import Policy, PolicyOrFile, as_policy
from otree_cli.core.arrays import Array, Floats, Ints
from otree_cli.core.errors import InputError, check_number
from otree_cli.core.limits import LARGEST_NUMBER
from otree_cli.core.listener import Listener
from otree_cli.core.seeds import Random, stream
from otree_cli.evaluation.exploration import explore_allowed, plan_within
from otree_cli.features.columns import plain_columns
from otree_cli.features.roles import LOGGED_ACTION, SUPERSEDED
from otree_cli.io.source import Input, Origin
from otree_cli.io.spelling import fold, unescape_formula
from otree_cli.io.table import Table

if TYPE_CHECKING:
    from pandas import DataFrame

_DRIFT = 0.3
"""A feature that says nothing on this much more of the rows than in training gets a notice."""


@dataclass(frozen=True)
class PredictOptions:
    keep: Sequence[str] = ()
    scores: bool = False
    epsilon: float | None = None
    budget: float | None = None
    cap: Mapping[Hashable, float] | None = None
    eligible: str | None = None
    seed: int | None = None


def predict(
    policy: PolicyOrFile,
    contexts: Origin,
    *,
    keep: str | Sequence[str] = (),
    scores: bool = False,
    epsilon: float | None = None,
    budget: float | None = None,
    cap: Mapping[Hashable, float] | None = None,
    eligible: str | None = None,
    action_features: "Origin | None" = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    seed: int | None = None,
) -> "DataFrame":
    """The table that `otree predict` writes. Its notices come as warnings."""
    import pandas as pd

    opened, source = as_policy(policy).open(
        contexts, decimal, encoding, [sheet] if sheet else (), action_features
    )
    options = PredictOptions(
        [keep] if isinstance(keep, str) else keep, scores, epsilon, budget, cap, eligible, seed
    )
    frame = pd.concat(map(pd.DataFrame, decisions(opened, source, options, _Warner())), ignore_index=True)
    return frame if source.frame is None else frame.set_axis(source.frame.index)


class _Warner(Listener):
    def notice(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)


def decisions(
    policy: Policy, source: Input, options: PredictOptions, listener: Listener
) -> Iterator[dict[str, Array]]:
    """The output's columns, for each chunk."""
    epsilon = options.epsilon
    seed = secrets.randbelow(2**31) if options.seed is None else options.seed
    if epsilon is not None:
        check_number("--epsilon", epsilon, 0, 1)
    # A fixed seed would give the same rows the same "random" action each day.
    if epsilon and options.seed is None:
        listener.notice(f"Exploring with a fresh seed. To repeat these draws, give --seed {seed}.")
    random = stream(seed, "explore")
    rows = 0
    gaps = Counter[str]()
    planned = _plan(policy, source, options, random) if options.budget is not None or options.cap else None
    carried: dict[str, str] | None = None
    tagged = False
    width = len(policy.actions)
    for table in source.chunks():
        if carried is None:
            carried = _carried(table, options.keep, _renamed(policy, epsilon), listener)
            spelled = [
                table.find(name) for name, kind in policy.encoder.kinds.items() if kind in ("text", "derived")
            ]
            eligible = table.find(options.eligible or policy.roles.eligible or "")
            source.dialect.plain_numbers = plain_columns(table) - {*carried, *spelled, eligible}
            if policy.roles.eligible and table.sparse is None and not eligible and options.eligible != "none":
                listener.notice(f"There is no column {policy.roles.eligible!r}, so every action is allowed.")
        features, allowed = policy.read(table, options.eligible)
        if planned:
            chosen = planned[0][rows:][: len(table)]
            propensities = planned[1][rows:][: len(table)]
        else:
            chosen = policy.choose(features, allowed)
            propensities = np.ones(len(table))
            if epsilon:
                allowed = (
                    np.arange(table.actions.counts.max()) < table.actions.counts[:, None]
                    if table.actions
                    else allowed
                )
                chosen, propensities = explore_allowed(chosen, allowed, len(policy.actions), epsilon, random)
        columns = {new: _kept(table, name, source) for name, new in carried.items()}
        columns["action"] = policy.labels(chosen)
        tagged = (
            tagged
            if rows
            else bool(table.actions and table.actions.tags is not None and table.actions.tags.any())
        )
        if tagged and table.actions and table.actions.tags is not None:
            columns["action_tag"] = table.actions.tags[table.actions.first + chosen].astype(object)
        if epsilon is not None:
            columns["propensity"] = propensities
        if options.scores:
            scores = policy.roles.sign * policy.expected_rewards(features)
            if scores.shape[1] > (width := max(width, 0 if rows else scores.shape[1])):
                raise InputError(
                    f"{table.source}: --scores has {width} columns, and a later example has more actions."
                )
            scores = np.pad(scores, ((0, 0), (0, width - scores.shape[1])), constant_values=np.nan)
            columns |= dict(zip(policy.score_names(width), scores.T, strict=True))
        yield columns
        gaps.update(
            {
                column.name: column.count_gaps(features.columns[column.name])
                for column in policy.encoder.columns
            }
        )
        rows += len(table)
        listener.progress("predicting", int(table.position), source.size, in_bytes=True)
    for notice in _notices(policy, source, gaps, rows):
        listener.notice(notice)


def _plan(policy: Policy, source: Input, options: PredictOptions, random: Random) -> tuple[Ints, Floats]:
    """Limits hold over the whole file, so a first pass takes every row's scores."""
    if policy.by_position:
        raise InputError(
            "Limits need actions that mean the same on every row, and here each row has its own."
        )
    if options.budget is not None:
        check_number("--budget", options.budget, -LARGEST_NUMBER, LARGEST_NUMBER)
        if not any(policy.prices):
            raise InputError(
                "This policy has no prices. Fit it with --action-cost, or limit an action with --cap."
            )
    for action, count in (options.cap or {}).items():
        if not isinstance(count, numbers.Real) or count < 0 or not float(count).is_integer():
            raise InputError(f"The cap on {action!r} must be a whole number of rows, 0 or more, not {count}.")
    caps = by_action(options.cap or {}, policy.actions, "--cap", np.inf)
    parts = []
    for table in source.chunks():
        features, allowed = policy.read(table, options.eligible)
        scores = policy.expected_rewards(features)
        offered = policy.without_rare(allowed)
        scores = np.where(
            True if offered is None else offered, np.nan_to_num(scores, nan=-LARGEST_NUMBER), -np.inf
        )
        parts.append((scores, np.broadcast_to(True if allowed is None else allowed, scores.shape)))
    scores, allowed = map(np.vstack, zip(*parts, strict=True))
    source.dialect.empty_rows = 0
    budget = np.inf if options.budget is None else options.budget
    return plan_within(
        scores, allowed, np.array(policy.prices), budget, caps, policy.actions, options.epsilon or 0, random
    )


def _kept(table: Table, name: str, source: Input) -> Array:
    if source.frame is not None:
        return np.asarray(source.frame.iloc[:, list(table.columns).index(name)])
    return np.array(list(map(unescape_formula, table.text(name).tolist())), object)


def _renamed(policy: Policy, epsilon: float | None) -> dict[str, str]:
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
    return renamed | {fold(name): SUPERSEDED + name for name in policy.score_names(len(policy.actions))}


def _notices(policy: Policy, source: Input, gaps: Counter[str], rows: int) -> Iterator[str]:
    yield from source.dialect.notices.values()
    for column in policy.encoder.columns:
        if gaps[column.name] / rows > column.gaps + _DRIFT and gaps[column.name] >= 10:
            yield (
                f"{column.name!r} is blank or has an unseen value on {gaps[column.name] / rows:.0%} of the "
                f"rows, against {column.gaps:.0%} in training, so these actions may be far off. Check that "
                "column."
            )
    if source.dialect.empty_rows:
        yield (
            f"{source.dialect.empty_rows:,} row(s) with only empty cells got no action. Use --keep to "
            f"match rows by an id."
        )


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
