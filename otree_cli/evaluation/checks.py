"""Checks on a log's rows, or on a sample of a stream's: are the propensities right, and is there overlap?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from otree_cli.core.arrays import Ints
from otree_cli.core.errors import LogWarning, listing
from otree_cli.core.log import Log
from otree_cli.evaluation.balance import Gap, find_gaps, sparse_columns
from otree_cli.evaluation.propensities import contradicts_uniform
from otree_cli.features.selection import Column, Features
from otree_cli.logs.roles import Roles
from otree_cli.logs.structure import stickiness

MOST_UNSUPPORTED = 0.02
"""The share of rows on which a policy may choose what had no chance."""


def check_assignment(
    log: Log[Features],
    extra: Mapping[str, Column],
    choices: Mapping[str, Ints],
    actions: list[str],
    roles: Roles,
) -> list[LogWarning]:
    """`extra` has the time and other columns that are no features. `choices` are by whose they are."""
    sparse = log.features.sparse
    columns = {**(log.features.columns if sparse is None else sparse_columns(sparse)), **extra}
    effect = design_effect(log)
    gaps = find_gaps(log, columns, effect)
    fixed = bool(np.ptp(log.propensities) == 0) or roles.rule == "frequency"
    gaps = [replace(gap, columns=tuple(map(log.features.source_of, gap.columns))) for gap in gaps]
    counts = np.bincount(log.actions)
    if roles.rule == "uniform" and log.allowed is None and contradicts_uniform(counts[counts > 0] / effect):
        message = (
            f"One action was logged {counts.max() / counts[counts > 0].min():.3g} times as often as another, "
            "which contradicts --propensity uniform. For a fixed, unequal split use --propensity frequency."
        )
        return [LogWarning("not_uniform", message)]
    # A shortfall alone may be an action that had no chance on some rows, unless all rows' chances are alike.
    alike = fixed or log.action_count == 2
    two_sided = alike and log.propensities.max() < 1 and log.offered.features is None
    wrong = [gap for gap in gaps if roles.rule != "estimate" and (gap.mean_weight > 1 or two_sided)]
    if overall := [gap for gap in wrong if not gap.columns and roles.rule is None]:
        return [_weights_off(log, overall[0], actions)]
    if wrong := [gap for gap in wrong if gap.columns]:
        return [_unbalanced(wrong, actions, roles)]
    for whose, chosen in choices.items():
        if (share := _unsupported(log, chosen, gaps, roles, effect)) > MOST_UNSUPPORTED:
            return [overlap_warning(share, whose, gaps[0].columns if gaps else ())]
    return []


def overlap_warning(share: float, whose: str, columns: Sequence[str] = ()) -> LogWarning:
    where = f" (see {listing(map(repr, columns))})" if columns else ""
    message = (
        f"On about {share:.0%} of the rows{where}, {whose} takes an action that the log never tried on such "
        "rows, so its worth there is unknown. Randomise there too, or if the action is not allowed there, "
        "say so with --eligible."
    )
    return LogWarning("no_overlap", message)


def design_effect(log: Log[Any]) -> float:
    """How many rows it takes to learn as much of the assignment as one independent row tells."""
    if log.units is None:
        return 1.0
    units = np.unique(log.units, return_inverse=True)[1]
    return float(1 + stickiness(units, log) * (np.bincount(units)[units].mean() - 1))


def _weights_off(log: Log[Features], gap: Gap, actions: list[str]) -> LogWarning:
    sides = np.unique(log.actions).tolist() if log.action_count == 2 and log.propensities.max() < 1 else []
    for action in sides:
        turned = np.where(log.actions == action, 1 - log.propensities, log.propensities)
        if not find_gaps(replace(log, propensities=turned), {}, design_effect(log)):
            message = (
                f"The propensities look like the chance of {actions[1 - action]!r} on every row, but each "
                f"must be the chance of its own row's action. Put 1 - p on the {actions[action]!r} rows, or "
                "for a fixed split use --propensity frequency."
            )
            return LogWarning("weights_off", message)
    message = (
        f"{actions[gap.action]!r} was logged {gap.mean_weight:.2f} times as often as its propensities say, "
        "so they are wrong or rows are missing. Correct them, or use --propensity frequency or estimate."
    )
    return LogWarning("weights_off", message)


def _unbalanced(gaps: list[Gap], actions: list[str], roles: Roles) -> LogWarning:
    gap = gaps[0]
    size = f"{actions[gap.action]!r} was taken {gap.mean_weight:.2f} times as often as the propensities say"
    if any(other.columns == (roles.time,) and other.evidence > gap.evidence / 2 for other in gaps):
        message = (
            f"The split drifted over {roles.time!r}: in one period {size}. Give each row's own propensity, "
            "or use --propensity estimate."
        )
        return LogWarning("drifting_split", message)
    names = list(dict.fromkeys(name for gap in gaps for name in gap.columns))
    message = (
        f"The action can be predicted from {listing(map(repr, names), 5)}: on some rows {size}. If that was "
        f"recorded after the action, add --drop {','.join(names[:5])}; if it steered the action, use "
        "--propensity estimate."
    )
    return LogWarning("unbalanced", message)


def _unsupported(log: Log[Features], chosen: Ints, gaps: list[Gap], roles: Roles, effect: float) -> float:
    """The share of rows on which the chosen action had no chance. A row with no choice has -1."""
    judged = chosen >= 0
    estimated = roles.rule == "estimate"
    lacking = (chosen != log.actions) & (log.propensities > (0.97 if estimated else 1 - 1e-6))
    for gap in gaps:
        lacking |= gap.rows & (chosen == gap.action) & (gap.mean_weight < 0.2)
    # The weights' mean is the share of rows that do have overlap.
    weights = ((chosen == log.actions) / log.propensities)[judged]
    shortfall = 1 - weights.mean()
    error = weights.std() * math.sqrt(effect / len(weights))
    shown = np.count_nonzero(weights) >= 30 and shortfall > max(0.1, 4 * error)
    return float(max(lacking[judged].mean(), shortfall if shown else 0))
