"""Find which column of a log is the action, the reward, the propensity and so on."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from otree_cli.core.errors import InputError, listing
from otree_cli.io.formats.request import POLICY_ID, is_export
from otree_cli.io.formats.vw import ELIGIBLE
from otree_cli.io.memory import memory_remedy
from otree_cli.io.spelling import fold, match_labels, tidy
from otree_cli.io.table import Table
from otree_cli.logs.options import LogOptions
from otree_cli.logs.outcomes import Guardrail

PROPENSITY_RULES = ("uniform", "frequency", "estimate")
LOGGED_ACTION = "logged_action"
"""What `predict` calls an input's `action` column, which still goes with the rewards beside it."""
POLICY_ACTION = "policy_action"
"""What a row would have got, had it not been held out."""
SUPERSEDED = "superseded_"
"""What exploring puts before the names of an old action, reward and propensity, which go with nothing now."""

RECIPE = 'the manual\'s page "From a warehouse" (docs/warehouse.md) has the query.'
"""Where a warning about a faulty join points."""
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
    sampled: bool = False
    """Whether the user said that `weight` is a sampling weight."""
    outcomes: tuple[str, ...] = ()
    """The secondary outcomes, including those of `worth` and `guardrails`."""
    worth: tuple[tuple[str, float], ...] = ()
    """Pairs of an outcome and an amount. If there are any, `reward = sum(amount * outcome)`."""
    guardrails: tuple[Guardrail, ...] = ()
    price_columns: tuple[tuple[str, str], ...] = ()
    """Actions, each with the column of its price."""
    blank: float | None = None
    """The value of a blank reward or outcome."""
    per_unit: str | None = None
    winsorize: float | None = None

    @property
    def feedback_columns(self) -> list[str]:
        """The columns that record a decision and its result, and so are never features."""
        names = (self.action, self.outcome, self.propensity, self.weight, self.eligible)
        return [*filter(None, names), *self.outcomes]

    @property
    def measure(self) -> str:
        """The reward, in words."""
        terms = " + ".join(f"{amount:g} * {name}" for name, amount in self.worth)
        return terms.replace("+ -", "- ") or self.outcome

    @property
    def has_guardrail_prices(self) -> bool:
        return any(guardrail.price for guardrail in self.guardrails)

    def memory_remedy(self, *, fitting: bool) -> str:
        """What to do about a log with these roles that is too large to hold."""
        return memory_remedy(
            fitting=fitting,
            estimates_propensities=self.rule == "estimate",
            per_unit=bool(self.per_unit),
            counts=bool(self.weight) and not self.sampled,
        )

    def has_reward_of(self, other: "Roles") -> bool:
        """Whether both measure the same reward, so that the other's prices apply."""
        return bool(self.worth and other.worth) or fold(self.measure) == fold(other.measure)

    @property
    def sign(self) -> int:
        """-1 for a cost and otherwise 1, so that `reward = sign * outcome`."""
        return -1 if self.is_cost else 1

    @property
    def rule(self) -> str | None:
        return self.propensity if self.propensity in PROPENSITY_RULES else None


def find_roles(table: Table, options: LogOptions, earlier: Roles | None) -> Roles:
    """Take the names that were given, else the `earlier` ones of a policy, else the standard ones.

    The unit and the time are left for `infer_schema`.
    """
    stated_roles = table.facts.roles
    options = _with_stated_roles(options, stated_roles)
    reward = options.reward
    cost = options.cost
    action = options.action
    propensity = options.propensity
    if reward is not None and cost is not None:
        raise InputError("Give either --reward or --cost, not both.")
    if table.sparse is not None and "action" not in table.columns:
        raise InputError(f"{table.source} is a labelled set, not a log. Make one with `otree simulate`.")
    worth = _worth(table, options, earlier)
    if worth:
        reward = worth[0][0]
    if reward is None and cost is None:
        if earlier and table.find(earlier.outcome):
            reward = earlier.outcome
            cost = earlier.outcome if earlier.is_cost else None
        elif table.sparse is not None:
            cost = "cost"
    if action is None and table.find("action") and (earlier is None or fold(earlier.action) == "action"):
        action = table.find(LOGGED_ACTION)
    action = _require_role(table, "action", action, earlier.action if earlier else None)
    outcome = _require_role(table, "reward", reward or cost, None)
    if propensity is None and earlier and earlier.rule and not table.find("propensity"):
        propensity = earlier.rule  # A log that records its propensities knows better than a rule.
    if propensity is not None and propensity.lower() in PROPENSITY_RULES:
        propensity = propensity.lower()
    else:
        propensity = _require_role(table, "propensity", propensity, earlier.propensity if earlier else None)
    if len({action, outcome, propensity}) < 3:
        raise InputError("The action, the reward and the propensity must be three different columns.")
    success = options.success
    if success is None and earlier and not worth and fold(earlier.outcome) == fold(outcome):
        success = earlier.success
    stated = options.weight or options.sampling_weight
    weight = optional_column(table, stated, earlier.weight if earlier else None, "weight")
    weight = weight or stated_roles.get("weight")
    sampled = options.sampling_weight is not None or bool(earlier and earlier.sampled and not stated)
    lists = stated_roles.get("eligible", earlier.eligible if earlier else None)
    eligible = optional_column(table, options.eligible, lists, "allowed actions")
    if table.sparse is not None:  # Any line may list its actions, though the first ones do not.
        eligible = ELIGIBLE
    roles = Roles(action, outcome, cost is not None, propensity, weight=weight, eligible=eligible)
    roles = replace(roles, success=success, sampled=sampled, worth=worth)
    return _with_outcomes(table, options, roles, earlier)


def _with_stated_roles(options: LogOptions, roles: Mapping[str, str]) -> LogOptions:
    """Fill unset options with the format's own columns, which so take precedence over a policy's."""
    has_reward = options.reward or options.cost or options.worth
    return replace(
        options,
        action=options.action or roles.get("action", options.action),
        reward=options.reward if has_reward else roles.get("reward", options.reward),
        propensity=options.propensity or roles.get("propensity", options.propensity),
    )


def _worth(table: Table, options: LogOptions, earlier: Roles | None) -> tuple[tuple[str, float], ...]:
    stated = options.reward or options.cost
    amounts = (options.worth or {}).items() or (earlier.worth if earlier and not stated else ())
    worth = tuple((table.require(str(name), " for --worth"), float(amount)) for name, amount in amounts)
    if len(dict(worth)) < len(worth):
        raise InputError("--worth names one column twice.")
    other_reward = options.reward and table.find(options.reward) not in dict(worth)
    if worth and (other_reward or options.cost or options.success):
        raise InputError(
            "--worth makes the reward, so leave out --reward, --cost and --success. Give that column a "
            "--worth of its own, which is negative for a cost."
        )
    return worth


def _with_outcomes(table: Table, options: LogOptions, roles: Roles, earlier: Roles | None) -> Roles:
    """Add outcomes, guardrails and prices. What is not stated is as it was for the `earlier` policy."""
    earlier = earlier or roles
    same = earlier if roles.has_reward_of(earlier) else roles
    guardrails = _guardrails(table, options.guardrail, earlier.guardrails)
    named = [table.require(name, " for --outcome") for name in options.outcome]
    named = named or list(filter(None, map(table.find, earlier.outcomes)))
    outcomes = dict.fromkeys([*dict(roles.worth), *named, *(rail.column for rail in guardrails)])

    stated = {tidy(str(action)): price for action, price in (options.action_cost or {}).items()}
    kept = [pair for pair in same.price_columns if match_labels([pair[0]], list(stated))[0] < 0]
    columns = [*kept, *((action, price) for action, price in stated.items() if isinstance(price, str))]
    purpose = " for a price. --action-cost takes ACTION=PRICE or ACTION=COL"
    priced = tuple((action, table.require(name, purpose)) for action, name in columns)
    if clash := outcomes.keys() & {roles.action, roles.propensity, roles.weight, roles.eligible}:
        raise InputError(f"Column {min(map(str, clash))!r} has another role, so it cannot be an outcome too.")
    if clash := {roles.action, roles.outcome, *outcomes} & {name for _, name in priced}:
        raise InputError(
            f"--action-cost needs a price that is known before the action, and {min(map(str, clash))!r} is "
            "not. Give a cost that comes afterwards a negative --worth."
        )
    winsorize = options.winsorize or same.winsorize
    return replace(
        roles,
        outcomes=tuple(outcomes),
        guardrails=tuple(guardrails),
        price_columns=priced,
        blank=same.blank if options.blank_reward is None else float(options.blank_reward),
        per_unit=None if options.per_unit == "none" else options.per_unit or earlier.per_unit,
        winsorize=None if winsorize in (None, 1) else float(winsorize or 1),
    )


def _guardrails(table: Table, stated: Sequence[str], earlier: Sequence[Guardrail]) -> list[Guardrail]:
    """The `stated` guardrails, and the policy's `earlier` ones on all other columns."""
    new = [Guardrail.parse(text) for text in stated if text != "none"]
    new = [replace(rail, column=table.require(rail.column, " for --guardrail")) for rail in new]
    kept = []
    for rail in () if "none" in stated else earlier:
        if not (column := table.find(rail.column)):
            raise InputError(
                f"The policy has a guardrail on {rail.column!r}, which {table.source} lacks. Add that "
                "column, or judge the policy without it by --guardrail none."
            )
        if all(other.column != column for other in new):
            kept.append(replace(rail, column=column, price=0.0))
    return kept + new


def optional_column(table: Table, stated: str | None, earlier: str | None, role: str) -> str | None:
    """The `stated` column, which must exist, or else the `earlier` one if the table has it."""
    if stated is not None:
        return table.require(stated, f" for the {role}")
    return table.find(earlier) if earlier else None


def record_columns(table: Table, roles: Roles) -> list[str]:
    """The columns that have no role, and whose names say that they record a decision or its result."""
    taken = roles.feedback_columns
    pattern = re.compile(rf"action|reward|propensity(.score)?|action_tag|{POLICY_ACTION}|{SUPERSEDED}.*")
    names = [name for name in table.columns if pattern.fullmatch(fold(name))]
    if is_export(table):
        names.append(POLICY_ID)
    return [name for name in names if name not in taken]


def no_usable_rows(source: str) -> InputError:
    return InputError(f"{source} has no row with an action, a reward and a propensity.")


def _require_role(table: Table, role: str, stated: str | None, earlier: str | None) -> str:
    if stated is not None:
        if role == "action" and not table.find(stated):
            _refuse_dummy_columns(table, stated)
        return table.require(stated, f" for the {role}")
    if column := (earlier and table.find(earlier)) or table.find(role):
        return column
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
    sheets = table.notices.get("sheets", "")
    raise InputError(f"{table.source} has no {role} column. {remedy}. {sheets}".rstrip())


def _refuse_dummy_columns(table: Table, stated: str) -> None:
    flags = [table.find(name.strip()) for name in stated.split(",")]
    if all(flags):
        raise InputError(
            f"--action takes one column, and {stated!r} names {len(flags)}. If each marks an arm with a 1, "
            f"merge them into one column, and drop them. In pandas: log['action'] = "
            f"log[{flags}].idxmax(axis=1).where(log[{flags}].any(axis=1), 'control')"
        )


def lacks_action(table: Table, stated: str | None) -> bool:
    """Whether no column is, or looks like, the action. A name that is nearly a column's is a typo."""
    names = [fold(name) for name in table.columns]
    if stated:
        parts = {stated, *stated.split(",")}
        return not any(difflib.get_close_matches(fold(part), names, cutoff=0.8) for part in parts)
    return not any(_LIKELY["action"].search(name) for name in names)
