"""A user's own log: which column is which, and whether each row can be used."""

import difflib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import TEXT, Bools, Floats
from otree_cli.core.errors import InputError, listing
from otree_cli.core.limits import MAX_ACTIONS, check_limit
from otree_cli.core.log import ActionSet, Log
from otree_cli.features.columns import read_labels, read_numbers
from otree_cli.io.formats.vw import ELIGIBLE, WEIGHT
from otree_cli.io.spelling import MISSING, fold, is_number, label_key
from otree_cli.io.table import Table
from otree_cli.logs.options import LogOptions

PROPENSITY_RULES = ("uniform", "frequency", "estimate")
LOGGED_ACTION = "logged_action"
"""What `predict` calls an input's `action` column, which still goes with the rewards beside it."""
SUPERSEDED = "superseded_"
"""What exploring puts before the names of an old action, reward and propensity, which go with nothing now."""

_LIKELY = {
    "action": re.compile(r"action|treat|^arm|variant|segment|item|message|group"),
    "reward": re.compile(r"reward|click|outcome|conver|visit|revenue|response|spend"),
    "propensity": re.compile(r"propens|^p_?score$|prob|^p$"),
}


@dataclass(frozen=True)
class Roles:
    """The names of a log's columns. `propensity` may also be one of PROPENSITY_RULES."""

    action: str
    outcome: str
    is_cost: bool
    propensity: str
    unit: str | None = None
    time: str | None = None
    weight: str | None = None
    eligible: str | None = None
    success: str | None = None
    """The outcome that counts as 1, where all others count as 0."""

    @property
    def sign(self) -> int:
        """Multiplies an outcome to give a reward, and back."""
        return -1 if self.is_cost else 1

    @property
    def rule(self) -> str | None:
        return self.propensity if self.propensity in PROPENSITY_RULES else None


def find_roles(table: Table, options: LogOptions, earlier: Roles | None) -> Roles:
    """Take the names that were given, else the `earlier` ones of a policy, else the standard ones.

    The unit and the time are left for `infer_schema`.
    """
    reward = options.reward
    cost = options.cost
    action = options.action
    propensity = options.propensity
    if reward is not None and cost is not None:
        raise InputError("Give either --reward or --cost, not both.")
    if table.sparse is not None and "action" not in table.columns:
        raise InputError(f"{table.source} is a labelled set, not a log. Make one with `otree simulate`.")
    if reward is None and cost is None:
        if earlier and table.find(earlier.outcome):
            reward = earlier.outcome
            cost = earlier.outcome if earlier.is_cost else None
        elif table.sparse is not None:
            cost = "cost"
    if action is None and table.find("action") and (earlier is None or fold(earlier.action) == "action"):
        action = table.find(LOGGED_ACTION)
    action = _role(table, "action", action, earlier.action if earlier else None)
    outcome = _role(table, "reward", reward or cost, None)
    if propensity is None and earlier and earlier.rule and not table.find("propensity"):
        propensity = earlier.rule  # A log that records its propensities knows better than a rule.
    if propensity is not None and propensity.lower() in PROPENSITY_RULES:
        propensity = propensity.lower()
    else:
        propensity = _role(table, "propensity", propensity, earlier.propensity if earlier else None)
    if len({action, outcome, propensity}) < 3:
        raise InputError("The action, the reward and the propensity must be three different columns.")
    success = options.success
    if success is None and earlier and fold(earlier.outcome) == fold(outcome):
        success = earlier.success
    weight = optional_column(table, options.weight, earlier.weight if earlier else None, "weight")
    lists = earlier.eligible if earlier else None
    eligible = optional_column(table, options.eligible, lists, "allowed actions")
    if table.sparse is not None:  # These formats have their own ways to say so.
        weight = weight or table.find(WEIGHT)
        eligible = ELIGIBLE
    return Roles(action, outcome, cost is not None, propensity, None, None, weight, eligible, success)


def optional_column(table: Table, stated: str | None, earlier: str | None, role: str) -> str | None:
    if stated is not None:
        return table.require(stated, f" for the {role}")
    return table.find(earlier) if earlier else None


def reserved_columns(table: Table, roles: Roles) -> tuple[list[str], list[str]]:
    """The columns that have a role, and those whose names say that they record a decision or its result."""
    taken = list(filter(None, (roles.action, roles.outcome, roles.propensity, roles.weight, roles.eligible)))
    pattern = re.compile(rf"action|reward|propensity(.score)?|action_tag|{SUPERSEDED}.*")
    return taken, [name for name in table.columns if name not in taken and pattern.fullmatch(fold(name))]


def read_feedback(table: Table, roles: Roles, drop_invalid: bool) -> tuple[Table, list[str], Log[None]]:
    """The usable rows, the names of their actions, and their log, whose propensities may await a rule."""
    actions = read_labels(table, roles.action)
    check_limit(f"{table.source}, column {roles.action!r}", len(actions.names), MAX_ACTIONS, "actions")
    rewards = roles.sign * _read_outcomes(table, roles)
    faults: dict[str, Bools] = {
        f"the action {roles.action!r} is missing": actions.codes < 0,
        f"the {'cost' if roles.is_cost else 'reward'} {roles.outcome!r} is missing": np.isnan(rewards),
    }
    propensities = np.full(len(table), np.nan)
    if roles.rule is None:
        propensities = read_numbers(table, roles.propensity)
        name = f"the propensity {roles.propensity!r}"
        if ((propensities > 1) & (propensities <= 100)).mean() > 0.5:
            raise InputError(
                f"{table.source}: {name} holds numbers such as {np.nanmax(propensities):g}, which look like "
                "percentages. Divide them by 100, or write them with a % sign."
            )
        faults[f"{name} is missing"] = np.isnan(propensities)
        faults[f"{name} is not above 0 and at most 1"] = (propensities < 1e-30) | (propensities > 1)
    # In Vowpal Wabbit text a row may have no label at all, which is no fault.
    usable = actions.codes >= 0 if table.sparse is not None else np.ones(len(table), bool)
    for fault, rows in faults.items():
        if not drop_invalid and (rows & usable).any():
            place = table.place(np.flatnonzero(rows & usable))
            raise InputError(f"{place}: {fault}. Correct these rows, or leave them out with --drop-invalid.")
        usable &= ~rows
    if not usable.all():
        return read_feedback(table.take(np.flatnonzero(usable)), roles, drop_invalid)
    log = Log(None, actions.codes, rewards, propensities, ActionSet(len(actions.names)))
    return table, actions.names, log


def no_usable_rows(source: str) -> InputError:
    return InputError(f"{source} has no row with an action, a reward and a propensity.")


def _role(table: Table, role: str, given: str | None, earlier: str | None) -> str:
    if given is not None:
        return table.require(given, f" for the {role}")
    if found := (earlier and table.find(earlier)) or table.find(role):
        return found
    likely: Sequence[str] = [name for name in table.columns if _LIKELY[role].search(fold(name))]
    remedy = f"Name it with --{role}" + (" or --cost" if role == "reward" else "")
    remedy += f" (perhaps {listing(map(repr, likely), 3)})" if likely else ""
    if role == "propensity":
        remedy += (
            ", or say how actions were assigned: --propensity uniform (equal chances), frequency "
            "(a fixed, unequal split) or estimate (by the features)"
        )
    else:
        remedy += f". Its columns are: {listing(table.columns, 15)}"
    if sheets := table.notices.get("sheets"):
        remedy += f". {sheets.rstrip('.')}"
    raise InputError(f"{table.source} has no {role} column. {remedy}.")


def _read_outcomes(table: Table, roles: Roles) -> Floats:
    if roles.success is not None:
        labels = read_labels(table, roles.outcome)
        found = [label_key(name) == label_key(roles.success) for name in labels.names]
        missing = [fold(name) in MISSING for name in labels.names]
        return np.where([*missing, True], np.nan, [*found, False])[labels.codes]
    remedy = "Use numbers, or yes and no."
    words = read_labels(table, roles.outcome).names if table.columns[roles.outcome].dtype == TEXT else []
    if 0 < len(words) <= 8:
        offers = (f"--success {shlex.quote(word)}" for word in words if not is_number(word))
        remedy += f" If one outcome counts as a success, name it: {' or '.join(offers)}."
    return read_numbers(table, roles.outcome, remedy)


def lacks_action(table: Table, stated: str | None) -> bool:
    """Whether no column is, or looks like, the action. A name that is nearly a column's is a slip."""
    names = [fold(name) for name in table.columns]
    if stated:
        return not difflib.get_close_matches(fold(stated), names, cutoff=0.8)
    return not any(_LIKELY["action"].search(name) for name in names)
