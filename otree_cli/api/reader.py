"""The first steps of the pipeline: a file's rows, through the roles of its columns, to a log."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.api.memory import read_whole
from otree_cli.api.options import LogOptions, unlogged_actions
from otree_cli.api.policy import Policy
from otree_cli.api.schema import Hindsight, RestartError, find_schema, selection_for
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ACTIONS, check_limit
from otree_cli.core.listener import Listener
from otree_cli.core.log import Log
from otree_cli.core.seeds import stream
from otree_cli.evaluation.propensities import estimate_propensities
from otree_cli.evaluation.warnings import LogWarning
from otree_cli.features.columns import Categories, plain_columns, read_labels, read_numbers
from otree_cli.features.encoding import covariates, fit_encoder
from otree_cli.features.hashing import canonical_order, extend_hashes, row_hashes, scramble
from otree_cli.features.roles import Roles, no_usable_rows, read_feedback
from otree_cli.features.selection import Column, Features
from otree_cli.features.structure import (
    IDENTICAL,
    copied_throughout,
    identical_rows_are_units,
    read_times,
    unit_keys,
)
from otree_cli.io.reading import read_ahead
from otree_cli.io.source import Input
from otree_cli.io.spelling import fold, match_labels, sorted_labels, tidy
from otree_cli.io.table import Table

_OFTEN = 5
"""If every action and both extreme rewards come up this often in the first rows, more are unlikely."""


@dataclass(frozen=True)
class Chunk:
    """Usable rows, and their log. Rewards are in the user's units, before prices."""

    table: Table
    log: Log[Features]
    hashes: Ints
    """Of each row's features, action and reward."""
    keys: Ints
    """Of what would be each row's unit, if it turned out to repeat."""
    watched: dict[str, Column]


class LogReader:
    """Gives a log in chunks. A log in memory is a stream of one.

    A stream must know its actions and the range of its rewards. It takes them from its first rows if they
    look complete, and starts again if they were not.
    """

    def __init__(
        self,
        source: Input,
        options: LogOptions,
        listener: Listener,
        *,
        streaming: bool,
        hindsight: Hindsight,
        seed: int,
        policies: Sequence[Policy] = (),
        decisions: Sequence[str] = (),
    ) -> None:
        self.source, self.options, self.streaming, self.seed = source, options, streaming, seed
        self.hindsight = hindsight
        earlier = policies[0] if policies else None
        self._listener, self.policies, self.earlier, chunks = listener, policies, earlier, source.chunks()
        head = next(chunks)
        self.roles = options.roles(head, earlier.roles if earlier else None)
        if streaming and self.roles.rule == "estimate":
            raise InputError(
                "--propensity estimate needs the whole log in memory. Choose another --algo, or name a "
                "column."
            )
        self.decisions = [head.require(name, " of decisions") for name in decisions]
        spelled = [
            self.roles.action,
            *self.decisions,
            *(head.find(name) for name in selection_for(head, options, earlier).text),
        ]
        source.dialect.plain_numbers = plain_columns(head) - set(spelled)
        self._chunks = self._progress("reading", itertools.chain([head], chunks))
        if not streaming:
            head = read_whole(self._chunks, source.size)
            self._chunks = iter([head])
        self._find_actions(head, hindsight.guess)
        table, names, log = read_feedback(head, self.roles, options.drop_invalid)
        log = self._with_stated_propensities(self._number_actions(table, names, log))
        whole = not streaming or table.position in (0, source.size)
        self.schema = find_schema(table, log, self.roles, options, earlier, self.decisions, whole=whole)
        self.roles = replace(self.schema.roles, unit=hindsight.unit or self.schema.roles.unit)
        self.encoder = fit_encoder(self.schema.features, "hashed" if streaming else "matrix")
        self.expected_rows = (
            len(head) * source.size / head.position if streaming and head.position else len(head)
        )
        self._dropped = self._rows = 0

    def chunks(self) -> Iterator["Chunk"]:
        for whole_chunk in self._chunks:
            table, names, feedback = read_feedback(whole_chunk, self.roles, self.options.drop_invalid)
            self._dropped += len(whole_chunk) - len(table)
            if len(table):
                features = self.encoder.read(table) if self.streaming else self.schema.features
                log = self._with_stated_propensities(self._number_actions(table, names, feedback))
                yield self._complete(table, log.with_features(features))
                self._rows += len(table)
        if not self._rows:
            raise no_usable_rows(whole_chunk.source)

    def _complete(self, table: Table, log: Log[Features]) -> "Chunk":
        """Add units and times, and the propensities that are estimated."""
        contexts, roles = row_hashes(log.features), self.roles
        hashes = extend_hashes(contexts, Categories(self.actions, log.actions), log.rewards)
        keys, units = scramble(contexts), None
        if roles.unit and roles.unit != IDENTICAL:
            units = unit_keys(table, roles.unit, self._rows)
        elif roles.unit:
            units = keys
        elif self.streaming and self.schema.ids:
            keys = unit_keys(table, self.schema.ids[0], self._rows)
        elif not self.streaming and self.seeks_unit and not self.schema.ids:
            units = keys if identical_rows_are_units(keys, log) else copied_throughout(hashes)
            self.roles = replace(roles, unit=None if units is None else IDENTICAL)
        if units is not None and not self.streaming:
            units = np.unique(units, return_inverse=True)[1]
        log = replace(log, units=units, times=read_times(table, roles.time) if roles.time else None)
        watched: dict[str, Column] = {name: read_numbers(table, name) for name in self.schema.watched}
        if roles.time and log.times is not None:
            watched[roles.time] = log.times
        if roles.rule == "estimate":
            log = replace(log, propensities=self._estimate_propensities(log))
        return Chunk(table, log, hashes, keys, watched)

    @property
    def seeks_unit(self) -> bool:
        return self.options.unit is None and self.roles.unit is None

    def warnings(self, clipped: int) -> list[LogWarning]:
        return reading_warnings(self._dropped, clipped, self.options.clip, self.roles)

    def _progress(self, task: str, chunks: Iterator[Table]) -> Iterator[Table]:
        for chunk in read_ahead(chunks):
            yield chunk
            self._listener.progress(task, chunk.position, self.source.size, in_bytes=True)

    def _find_actions(self, head: Table, guess: bool) -> None:
        options, needs_counts = self.options, self.roles.rule == "frequency"
        stated = options.actions is not None and options.reward_range is not None
        counts, limits, complete = self._count([head])
        self._guessed = self.streaming and guess and complete and not (stated or needs_counts)
        if self.streaming and (needs_counts or not (stated or self._guessed)):
            counts, limits, _ = self._count(
                self._progress("first pass", self.source.chunks(skip_features=True))
            )
        if not counts and not stated:
            raise no_usable_rows(head.source)
        if options.actions is not None:
            names, found = [tidy(str(action)) for action in options.actions], list(counts) * needs_counts
            check_limit("--actions", len(names), MAX_ACTIONS, "actions")
            positions = zip(names, match_labels(names, found), strict=True)
            counts = Counter({name: 1 if n < 0 else counts[found[n]] for name, n in positions})
        if options.reward_range is not None:
            limits = sorted(self.roles.sign * limit for limit in options.reward_range)
        chosen = [
            *(policy.actions for policy in self.policies),
            *(read_labels(head, n).names for n in self.decisions),
        ]
        unlogged = {name for names in chosen for name in unlogged_actions(names, list(counts), head.source)}
        self.actions, self._limits = sorted_labels([*counts, *unlogged]), limits
        self._counts = np.array([counts[action] for action in self.actions])
        self.prices = self._prices()
        self.reward_range = (float(limits[0] - self.prices.max()), float(limits[1] - self.prices.min()))

    def _prices(self) -> Floats:
        """Those that the user gives now, or else the policy's, which are in the units of its own reward."""
        policy = self.earlier
        if policy is None or self.options.action_cost or not any(policy.prices):
            return self.options.prices(self.actions)
        if fold(policy.roles.outcome) == fold(self.roles.outcome):
            return np.array([*policy.prices, 0.0])[match_labels(self.actions, policy.actions)]
        self.source.dialect.notices["prices"] = (
            f"The policy's prices are in units of {policy.roles.outcome!r}, so they are not applied to "
            f"{self.roles.outcome!r}. Give them with --action-cost."
        )
        return np.zeros(len(self.actions))

    def _count(self, chunks: Iterable[Table]) -> tuple[Counter[str], list[float], bool]:
        """Each action's rows, the extreme rewards, and whether all of those came up often."""
        counts, limits, complete = Counter[str](), [np.inf, -np.inf], False
        for chunk in chunks:
            _, names, log = read_feedback(chunk, self.roles, self.options.drop_invalid)
            counts.update(dict(zip(names, np.bincount(log.actions).tolist(), strict=True)))
            check_limit(chunk.source, len(counts), MAX_ACTIONS, "actions")
            limits = [log.rewards.min(initial=limits[0]), log.rewards.max(initial=limits[1])]
            extremes = (int((log.rewards == limit).sum()) for limit in limits)
            complete = limits[0] < limits[1] and min(*extremes, *counts.values()) >= _OFTEN
        return counts, limits, complete

    def _number_actions(self, table: Table, names: list[str], log: Log[None]) -> Log[None]:
        """Number a chunk's actions as the whole log does, and check what the user stated."""
        actions = np.array(match_labels(names, self.actions), np.int64)[log.actions]
        outside = (log.rewards < self._limits[0]) | (log.rewards > self._limits[1])
        if self._guessed and (outside.any() or not set(names) <= set(self.actions)):
            self.hindsight.guess = False
            raise RestartError
        if len(bad := np.flatnonzero(actions < 0)):
            raise InputError(
                f"{table.place(bad[:1])}: the action {names[log.actions[bad[0]]]!r} is not in --actions."
            )
        if len(bad := np.flatnonzero(outside)):
            raise InputError(f"{table.place(bad)}: {self.roles.outcome!r} is outside --reward-range.")
        return replace(log, actions=actions, action_count=len(self.actions))

    def _with_stated_propensities(self, log: Log[None]) -> Log[None]:
        """Until they are estimated, propensities are the actions' frequencies."""
        if self.roles.rule is None:
            return log
        shares = self._counts > 0 if self.roles.rule == "uniform" else self._counts
        totals = shares.sum() if log.allowed is None else log.allowed @ shares.astype(np.float64)
        return replace(log, propensities=shares[log.actions] / totals)

    def _estimate_propensities(self, log: Log[Features]) -> Floats:
        order, chances = canonical_order(log, self.seed), np.empty(len(log))
        log = log.take(order)
        matrix, random = covariates(log), stream(self.seed, "propensities")
        chances[order] = estimate_propensities(matrix, log.actions, log.action_count, random, log.units)
        return chances


def reading_warnings(dropped: int, clipped: int, clip: float | None, roles: Roles) -> list[LogWarning]:
    found = {}
    if dropped:
        found["dropped_rows"] = (
            f"{dropped:,} row(s) with no usable action, reward or propensity were left out."
        )
    if clip is not None:
        found["clipped"] = f"{clipped:,} row(s) had their propensity raised to {clip:g}."
    if roles.rule == "estimate":
        found["estimated_propensities"] = (
            "Propensities were estimated. This assumes that the features explain the logged choices; if "
            "anything else steered both action and reward, every figure is biased."
        )
    return [LogWarning(code, message) for code, message in found.items()]
