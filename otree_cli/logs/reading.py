"""`read_log`: a source's rows, as its schema says. A log in memory is a stream of one chunk."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.core.arrays import TEXT, Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ACTIONS, check_limit
from otree_cli.core.log import ActionSet, Log
from otree_cli.features.columns import Categories, read_labels, read_numbers
from otree_cli.features.hashing import logged_hashes, row_hashes, scramble
from otree_cli.features.selection import Column, Features
from otree_cli.io.spelling import match_labels
from otree_cli.io.table import Table
from otree_cli.logs.eligibility import ActionLists, read_lists, unknown_labels
from otree_cli.logs.feedback import RowCounts, per_unit, read_feedback
from otree_cli.logs.options import by_action
from otree_cli.logs.outcomes import read_prices
from otree_cli.logs.periods import Periods
from otree_cli.logs.requests import requested_features
from otree_cli.logs.roles import no_usable_rows
from otree_cli.logs.schema import Frequencies, LogSchema
from otree_cli.logs.source import LogSource
from otree_cli.logs.structure import IDENTICAL, copy_units, identical_rows_are_units, read_times, unit_keys

Labels = tuple[str, ...]
_BLOCK_ROWS = 200_000
_BLOCK_CELLS = 2**21


@dataclass(frozen=True)
class Chunk:
    """Usable rows, and their log. Rewards are in the user's units, before prices."""

    table: Table
    log: Log[Features]
    actions: tuple[str, ...]
    """The names of all actions that are known by now."""
    prices: Floats
    hashes: Ints
    """The hash of each row's features, action and reward."""
    keys: Ints
    """A key for each row's unit or, where there are no units, the hash of its features."""
    balance_columns: dict[str, Column]
    """The columns besides the features that the balance check tests: they must not predict the action."""
    segments: Categories | None
    first_row: int
    """How many usable rows came before."""
    row_counts: RowCounts
    """One object for all chunks of a pass, so it is complete once the pass has ended."""

    def order_for(self, periods: Periods) -> Floats:
        """Each row's time, or what stands for it in these periods."""
        return periods.order_of(self.table, self.first_row) if self.log.times is None else self.log.times

    def net_log(self, clip: float | None) -> Log[Features]:
        """The log with each row's price taken off its reward, and no propensity below `clip`."""
        log = self.log
        paid = self.prices[log.actions] + log.offered.price_of(log.actions)
        return replace(log, rewards=log.rewards - paid, propensities=np.maximum(log.propensities, clip or 0))


def read_log(source: LogSource, schema: LogSchema) -> Iterator[Chunk]:
    tables = source.reader.chunks() if schema.streaming else [source.reader.whole()]
    if source.sample:
        tables = (part for table in tables for part in _in_blocks(table, len(schema.actions)))
    empty = True
    for chunk in read_tables(tables, source, schema):
        empty = False
        yield chunk
    if empty:
        raise no_usable_rows(source.first.source)


def _in_blocks(table: Table, action_count: int) -> Iterator[Table]:
    """Few enough rows at a time that no table of rows by actions grows large."""
    size = min(_BLOCK_ROWS, _BLOCK_CELLS // action_count)
    for start in range(0, len(table), size):
        yield table if len(table) <= size else table.take(np.arange(start, min(start + size, len(table))))


def read_tables(tables: Iterable[Table], source: LogSource, schema: LogSchema) -> Iterator[Chunk]:
    """A chunk for each table that has usable rows."""
    actions = schema.actions
    needed = {*source.first.columns, *schema.encoder.kinds} if source.first.facts.open_ended else set()
    counts = RowCounts()
    for raw in tables:
        absent = {name: np.zeros(len(raw), TEXT) for name in needed if not raw.find(name)}
        filled = replace(raw, columns=raw.columns | absent)
        kept = schema.crossing.without(filled) if schema.crossing else filled
        rows = read_feedback(kept, schema.roles, source.options.drop_invalid, counts)
        if not len(rows.table):
            continue
        if schema.event_dates:
            early, dated = schema.event_dates.count_early(rows.table, rows.log.rewards, schema.roles)
            counts.early += early
            counts.dated += dated
        table, names, log = per_unit(rows, schema.roles)
        lists = read_lists(table, schema.roles.eligible, {*names, *actions})
        if schema.closed_by is None:
            actions += _new_actions(table, _by_first_use(names, log.actions), lists, actions, source)
        log = with_propensities(log, names, lists, source, schema.frequencies)
        if schema.caps:
            rewards = log.rewards.clip(*schema.caps)
            counts.capped += int((rewards != log.rewards).sum())
            log = log.with_rewards(rewards)
        numbered = _numbered(table, log, names, lists, actions, schema)
        yield _complete(table, numbered, actions, counts, source, schema)
        counts.used += len(table)


def with_propensities(
    log: Log[None], names: Sequence[str], lists: ActionLists, source: LogSource, frequencies: Frequencies
) -> Log[None]:
    """The log with the propensities of its rule, if any. Under `estimate` they start as frequencies."""
    if source.roles.rule == "uniform":
        count = len(source.options.actions or frequencies.actions)
        sizes = np.array([count if allowed is None else len(allowed) or 1 for allowed in lists.lists])
        return replace(log, propensities=1 / sizes[lists.codes])
    return replace(log, propensities=frequencies.of(names, log.actions, lists)) if source.roles.rule else log


def _by_first_use(names: list[str], codes: Ints) -> list[str]:
    first = np.full(codes.max() + 1, len(codes))
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return [names[code] for code in np.argsort(first)]


def _new_actions(
    table: Table, logged: list[str], lists: ActionLists, actions: Labels, source: LogSource
) -> Labels:
    """The chunk's unknown actions. A policy's `1` matches a log's `1.0`, but within a log the two differ."""
    if table.actions is not None:
        return tuple(lists.unknown(actions))
    known = set(actions)
    new = [name for name in logged if name not in known]
    if source.policy:
        new = unknown_labels(new, source.policy.actions)
    decided = (name for column in source.decisions for name in read_labels(table, column).names)
    new += unknown_labels(decided, [*actions, *new])
    if source.replays_requests:
        new += lists.unknown([*actions, *new])
    check_limit(table.source, len(actions) + len(new), MAX_ACTIONS, "actions")
    return tuple(new)


def _numbered(
    table: Table, log: Log[None], names: list[str], lists: ActionLists, known: Labels, schema: LogSchema
) -> Log[Features]:
    """Number a chunk's actions as the whole log does, and check them and their rewards."""
    actions = np.array(match_labels(names, known), np.int64)[log.actions]
    if len(bad := np.flatnonzero(actions < 0)):
        name = names[log.actions[bad[0]]]
        raise InputError(f"{table.place(bad[:1])}: the action {name!r} is not in {schema.closed_by}.")
    low, high = schema.reward_limits
    if len(bad := np.flatnonzero((log.rewards < low) | (log.rewards > high))):
        raise InputError(f"{table.place(bad)}: {schema.roles.measure!r} is outside --reward-range.")
    allowed = lists.allowed(known)
    if allowed is not None and len(bad := np.flatnonzero(~allowed[np.arange(len(log)), actions])):
        raise InputError(
            f"{table.place(bad)}: the logged action {known[actions[bad[0]]]!r} is not among those "
            "allowed. A cell lists them as a|b, or as [a, b]."
        )
    if schema.catalogue and schema.catalogue.is_open:
        catalogue = schema.catalogue.with_actions(known)
        requests = table.requests
        features = (
            catalogue.for_rows(len(table))
            if requests is None
            else requested_features(requests.tolist(), catalogue)
        )
        offered = ActionSet(len(known), allowed, features)
    else:
        offered = schema.offer(len(table), len(known), allowed, table.actions)
    offered = replace(offered, prices=read_prices(table, schema.roles.price_columns, known))
    return replace(log.with_features(schema.encoder.read(table)), actions=actions, offered=offered)


def _complete(
    table: Table, log: Log[Features], actions: Labels, counts: RowCounts, source: LogSource, schema: LogSchema
) -> Chunk:
    """Add the units, weights and times."""
    roles = schema.roles
    contexts = row_hashes(log.features)
    hashes = logged_hashes(contexts, actions, log)
    has_column = roles.unit not in (None, IDENTICAL)
    # A row must have the same key in a sample as in the whole log, or it would change its fold.
    numbers = table.lines if source.sample else counts.used + np.arange(len(table))
    keys = unit_keys(table, str(roles.unit), numbers) if has_column else scramble(contexts)
    units = keys if roles.unit else None
    if units is not None and not schema.streaming:
        copies = copy_units(hashes) if roles.unit == IDENTICAL else None
        if copies is not None and not identical_rows_are_units(keys, log):
            units = copies
        keys = units = np.unique(units, return_inverse=True)[1]
    balance: dict[str, Column] = {name: read_numbers(table, name) for name in schema.balance_columns}
    times = None
    if roles.time:
        balance[roles.time] = times = read_times(table, roles.time)
    segments = None
    if source.by:
        segments = read_labels(table, source.by)
        if source.by not in log.features.columns:
            balance.setdefault(source.by, segments)
    prices = by_action(schema.price_list, actions)
    log = replace(log, weights=source.weights(table), units=units, times=times)
    return Chunk(table, log, actions, prices, hashes, keys, balance, segments, counts.used, counts)
