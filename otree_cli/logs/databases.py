"""How to read the service's databases as a log: with actions that are ids, or with each row's own."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from otree_cli.core.errors import listing
from otree_cli.io.formats.request import action_columns
from otree_cli.io.formats.sqlite import MOST_COLUMNS, survey
from otree_cli.io.source import Input
from otree_cli.io.spelling import match_labels, tidy
from otree_cli.io.table import Dialect, EventQuery
from otree_cli.logs.options import LogOptions
from otree_cli.logs.schema import Schema

_MOST_ACTIONS = 100
_MOST_ACTION_COLUMNS = 300
"""Past either limit, a model of the actions' features learns more than a model for each id."""


def database_dialect(
    source: Input, options: LogOptions, policies: Sequence[Schema], algo: str | None
) -> tuple[Dialect, dict[str, str]]:
    """The dialect in which to read the databases, and notes. With no `algo`, the log only evaluates."""
    contents = survey(source.databases)
    too_many = contents.action_count > _MOST_ACTIONS or len(contents.varying) > _MOST_ACTION_COLUMNS
    prefers_features = contents.has_action_features and too_many
    if algo and policies:
        own_actions = not policies[0].named_actions
    elif algo in (None, "auto", "thompson"):
        too_wide = contents.context_columns > MOST_COLUMNS
        own_actions = (prefers_features or too_wide) and not _needs_ids(options, policies)
    else:
        own_actions = algo == "bilinear" and options.action_features is None
    has_catalogue = options.action_features is not None or any(policy.catalogue for policy in policies)
    notes = {}
    is_live = any(policy.catalogue and policy.catalogue.is_open for policy in policies)
    by_id = algo and not own_actions and not is_live
    if by_id and contents.has_action_features and has_catalogue:
        notes["actions"] = "The actions' features are those of --action-features, and not the requests'."
    elif by_id and prefers_features:
        notes["actions"] = "Each id is learned on its own. --algo bilinear would learn from their features."
    known = action_columns(name for policy in policies for name in policy.encoder.kinds)
    columns = frozenset() if own_actions or (algo and is_live) else known | contents.varying
    events = EventQuery(action_columns=columns, with_requests=bool(policies) and (is_live or not algo))
    return replace(source.dialect, own_actions=own_actions, events=events), notes


def with_served_prices(
    options: LogOptions, served: Sequence[Schema], policies: Sequence[Schema]
) -> tuple[LogOptions, dict[str, str]]:
    """The options with the prices of the `served` policies, since a service logs rewards before prices.

    --action-cost comes first, and so do the prices of the first of the `policies`, if it has any.
    """
    prices: dict[Hashable, float | str] = {}
    for schema in served:
        prices |= {
            action: price for action, price in zip(schema.actions, schema.prices, strict=True) if price
        }
        prices |= dict(schema.roles.price_columns)
    for action in options.action_cost or ():
        if (place := match_labels([tidy(str(action))], names := list(map(str, prices)))[0]) >= 0:
            del prices[names[place]]
    if not prices or (policies and policies[0].priced) or options.cost or options.worth:
        return options, {}
    listed = listing(f"{action}={price}" for action, price in prices.items())
    note = f"The prices are those of the service's policy: {listed}. --action-cost changes them."
    return replace(options, action_cost=prices | dict(options.action_cost or {})), {"prices": note}


def _needs_ids(options: LogOptions, policies: Sequence[Schema]) -> bool:
    """Whether an option names an action, or picks among the features."""
    of_features = (options.features, options.drop, options.text)
    of_outcomes = (options.outcome, options.worth, options.guardrail)
    of_actions = (options.action_cost, options.actions, options.eligible, options.per_unit)
    named = options.baseline not in (None, "logged") or options.action_features is not None
    return any([*of_features, *of_outcomes, *of_actions, named, *(policy.priced for policy in policies)])
