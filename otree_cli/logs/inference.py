"""`infer_schema`: from the whole of a log in memory, or from a stream's first rows and at most one scan."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import chain

import numpy as np

from otree_cli.core.errors import InputError, listing
from otree_cli.core.limits import MAX_ACTIONS, check_limit
from otree_cli.core.log import Log
from otree_cli.features.catalogue import Catalogue
from otree_cli.features.columns import read_labels
from otree_cli.features.encoding import Encoder, fit_encoder
from otree_cli.features.hashing import extend_hashes, row_hashes
from otree_cli.features.selection import Features
from otree_cli.io.spelling import fold, sorted_labels, tidy
from otree_cli.io.table import Table
from otree_cli.logs.columns import Columns, actions_vary, find_columns
from otree_cli.logs.counts import read_weights
from otree_cli.logs.crossing import find_crossing
from otree_cli.logs.eligibility import read_lists, unknown_labels
from otree_cli.logs.event_dates import find_event_dates
from otree_cli.logs.feedback import Feedback
from otree_cli.logs.first_pass import LogCounts, SchemaNeeds, scan_if_needed, stream_periods
from otree_cli.logs.options import LogOptions, by_action
from otree_cli.logs.outline import Outline
from otree_cli.logs.reading import read_tables
from otree_cli.logs.roles import Roles, no_usable_rows
from otree_cli.logs.schema import LogSchema
from otree_cli.logs.source import LogSource, open_catalogue
from otree_cli.logs.structure import (
    IDENTICAL,
    UnitSample,
    copy_units,
    identical_rows_are_units,
    identifies_units,
)


def infer_schema(source: LogSource, needs: SchemaNeeds) -> LogSchema:
    if needs.streaming and source.roles.rule == "estimate":
        stated = source.options.actions is not None or source.options.reward_range is not None
        change = "Leave out --actions and --reward-range" if stated else "Choose another --algo"
        remedy = f"{change}, or name a column."
        raise InputError(f"--propensity estimate needs the whole log in memory. {remedy}")
    counts = LogCounts(source)
    sample, _, log = rows = counts.add(source.first if needs.streaming else source.reader.whole())
    if not len(sample) and not needs.streaming:
        raise no_usable_rows(sample.source)
    columns = find_columns(sample, log, source, whole=not needs.streaming, continued=needs.continued)
    outline = periods = None
    if needs.streaming:
        outline = Outline(source, columns.roles, _watched_unit(source, columns))
        counts, columns = scan_if_needed(source, needs, counts, columns, outline)
        periods, columns = stream_periods(source, needs, columns, outline)
    if source.large_totals and source.totals is not None:
        counts = LogCounts(source)
        column = str(source.roles.weight)
        counts.add(source.totals.take(np.flatnonzero(read_weights(source.totals, column))), column)
    schema = _schema_of(source, needs, counts, columns, sample)
    schema = _with_structure(replace(schema, periods=periods), source, columns, rows, outline)
    if not schema.seeks_copies or not _has_copies(source, schema, log.with_features(columns.features)):
        return schema
    # Where the features steered the action, equal rows often share it, and the models must see that.
    steered = schema.roles.rule == "estimate" and actions_vary(
        row_hashes(columns.features), log, schema.roles
    )
    return replace(
        schema, roles=replace(schema.roles, unit=IDENTICAL), seeks_copies=False, units_return=steered
    )


def _watched_unit(source: LogSource, columns: Columns) -> str | None:
    """The unit, or else an id that may turn out to be it, or to repeat under several actions."""
    if columns.roles.unit is None and source.options.unit is None:
        return next(iter(columns.ids), None)
    return None if columns.roles.unit == IDENTICAL else columns.roles.unit


def _with_structure(
    schema: LogSchema, source: LogSource, columns: Columns, first: Feedback, outline: Outline | None
) -> LogSchema:
    """Add the crossed units and the dates of events. `first` may be the whole log."""
    roles = schema.roles
    unit = _watched_unit(source, columns)
    by_unit: Feedback | None = first
    share = 1.0
    if roles.per_unit:
        by_unit = first = LogCounts(source).add(source.reader.whole(), as_typed=True)
    elif outline:
        unit = outline.unit
        share = outline.by_unit.share
        by_unit = None if outline.by_unit.is_empty else LogCounts(source).add(outline.by_unit.table)
    # The service draws afresh for each event, and totals repeat each row.
    is_assigned = not source.first.facts.features_came_first and source.first.actions is None
    if unit and by_unit and is_assigned and not source.totals and unit not in columns.timestamps:
        is_sure = bool(source.options.unit or roles.per_unit) or identifies_units(by_unit.table, unit)
        crossing = find_crossing(by_unit.table, by_unit.log, unit, roles, share, is_sure=is_sure)
        schema = replace(schema, crossing=crossing)
    dropped = set(map(first.table.find, source.options.drop))
    dates = find_event_dates(first.table, first.log.rewards, roles, columns.timestamps, dropped)
    return replace(schema, event_dates=dates)


def _schema_of(
    source: LogSource, needs: SchemaNeeds, counts: LogCounts, columns: Columns, sample: Table
) -> LogSchema:
    options = source.options
    policy = source.policy
    catalogue = None if source.replays_requests else open_catalogue(policy, options)
    is_open = bool(catalogue and catalogue.is_open and options.action_features is None)
    actions, closed_by = _actions(source, needs, counts, None if is_open else catalogue, sample)
    catalogue = None if is_open and not needs.continued else catalogue
    price_list: dict[Hashable, float] = {}
    if policy and source.roles.has_reward_of(policy.roles):
        price_list.update(zip(policy.actions, policy.prices, strict=True))
    for action, price in options.fixed_prices.items():
        price_list.pop(action, None)  # The later of two spellings counts.
        price_list[action] = price
    if closed_by:
        by_action(source.stated_prices, actions, "--action-cost")
    measured = needs.fixed_actions and not needs.continued
    limits = (counts.lowest, counts.highest) if measured else (-np.inf, np.inf)
    caps = counts.caps()
    if measured and caps:
        limits = (max(limits[0], caps[0]), min(limits[1], caps[1]))
    if options.reward_range is not None:
        low, high = sorted(source.roles.sign * limit for limit in options.reward_range)
        limits = (low, high)
    if policy and needs.continued:
        _check_features(policy.encoder, options, source.roles)
        encoder = policy.encoder.going_on_with(columns.features)
    else:
        encoder = fit_encoder(
            columns.features, "hashed" if needs.streaming and not needs.sampled else "matrix"
        )
    has_unit = options.unit is not None or columns.roles.unit is not None
    return LogSchema(
        columns.roles,
        encoder,
        tuple(actions),
        tuple(by_action(price_list, actions).tolist()),
        catalogue=catalogue,
        named_actions=sample.actions is None,
        streaming=needs.streaming,
        closed_by=closed_by,
        price_list=price_list,
        reward_limits=limits,
        caps=caps,
        frequencies=counts.frequencies,
        left_out=columns.left_out,
        balance_columns=columns.balance_columns,
        units_return=columns.units_return,
        seeks_copies=not (has_unit or columns.ids or source.totals),
    )


def _actions(
    source: LogSource, needs: SchemaNeeds, counts: LogCounts, catalogue: Catalogue | None, sample: Table
) -> tuple[list[str], str | None]:
    """The actions known at the start, and the value for `LogSchema.closed_by`."""
    if catalogue:
        return list(catalogue.names), "--action-features"
    stated = source.options.actions
    declared = [tidy(str(action)) for action in stated or ()]
    check_limit("--actions", len(declared), MAX_ACTIONS, "actions")
    closed_by = None if stated is None else "--actions"
    if source.policy and needs.continued:
        kept = source.policy.actions
        if needs.fixed_actions:
            if stated is not None and (unknown_labels(declared, kept) or unknown_labels(kept, declared)):
                raise InputError(f"--actions cannot change this policy's actions, which are {listing(kept)}.")
            return list(kept), "the policy, which takes no new ones. shortlist does"
        return [*kept, *unknown_labels(declared, kept)], closed_by
    if stated is None and (needs.fixed_actions or needs.sampled or not needs.streaming):
        declared = list(counts.frequencies.actions)
        closed_by = "the log's first pass"
    decided = [name for column in source.decisions for name in read_labels(sample, column).names]
    others = [] if sample.actions else [*chain(*(schema.actions for schema in source.earlier)), *decided]
    if source.replays_requests and not sample.actions:
        # A policy may choose what was offered, and never taken.
        others += read_lists(sample, source.roles.eligible, declared).unknown(declared)
    return sorted_labels([*declared, *unknown_labels(others, sorted_labels(declared))]), closed_by


def _check_features(encoder: Encoder, options: LogOptions, roles: Roles) -> None:
    """Refuse options that would change the features of a policy that goes on learning."""
    kinds = {fold(name): kind for name, kind in encoder.kinds.items()}
    clashes = {
        "--drop": [name for name in options.drop if fold(name) in kinds],
        "--worth": [name for name, _ in roles.worth if fold(name) in kinds],
        "--outcome": [name for name in roles.outcomes if fold(name) in kinds],
        "--text": [name for name in options.text if kinds.get(fold(name), "text") != "text"],
        "--features": [] if options.features is None else sorted(kinds.keys() ^ map(fold, options.features)),
    }
    if encoder.takes_new_columns:
        clashes["--features"] = [name for name in clashes["--features"] if name in kinds]
    for option, names in clashes.items():
        if names:
            raise InputError(
                f"--from goes on with the policy's own features, so {option} cannot change "
                f"{listing(map(repr, names))}. Leave out {option}, or fit a new policy."
            )


def _has_copies(source: LogSource, schema: LogSchema, sample: Log[Features]) -> bool:
    if not schema.streaming:
        contexts = row_hashes(sample.features)
        hashes = extend_hashes(contexts, sample.actions, sample.rewards)
        return identical_rows_are_units(contexts, sample) or copy_units(hashes) is not None
    units = UnitSample()
    for chunk in read_tables(source.reader.head(), source, schema):
        units.add(chunk.keys, chunk.hashes, chunk.log)
    return units.shares_actions
