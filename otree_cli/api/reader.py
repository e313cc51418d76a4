"""The first steps of the pipeline: a file's rows, through the roles of its columns, to a log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.api.action_index import ActionIndex
from otree_cli.api.head import LogHead
from otree_cli.api.hindsight import RestartError
from otree_cli.api.memory import read_whole
from otree_cli.api.policy import Policy, catalogue_for
from otree_cli.api.schema import find_schema, selection_for
from otree_cli.core.arrays import TEXT, Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.core.listener import Listener
from otree_cli.core.log import Log
from otree_cli.core.seeds import stream
from otree_cli.evaluation.propensities import estimate_propensities
from otree_cli.evaluation.warnings import LogWarning
from otree_cli.features.columns import (
    Categories,
    has_words,
    parse_plain_columns,
    plain_columns,
    read_labels,
    read_numbers,
)
from otree_cli.features.counts import read_weights
from otree_cli.features.encoding import EncodingLayout, covariates, fit_encoder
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
from otree_cli.io.table import Table, join_tables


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
    """Gives a log in chunks. A log in memory is a stream of one."""

    def __init__(
        self,
        head: LogHead,
        listener: Listener,
        seed: int,
        *,
        streaming: bool,
        needs_range: bool = False,
        policies: Sequence[Policy] = (),
        decisions: Sequence[str] = (),
        continued: bool = False,
    ) -> None:
        """`policies` are to be judged on the log. If `continued`, the first goes on learning from it."""
        self.head = head
        self.source = head.source
        self.options = head.options
        self.roles = head.roles
        self._listener = listener
        self.seed = seed
        self.streaming = streaming
        self.policies = policies
        self.earlier = next(iter(policies), None)
        first = head.table
        options = head.options
        if streaming and self.roles.rule == "estimate":
            raise InputError(
                "--propensity estimate needs the whole log in memory. Choose another --algo, or name a "
                "column."
            )
        self.decisions = [first.require(name, " of decisions") for name in decisions]
        stated = (
            *selection_for(first, options, self.earlier).text,
            options.unit,
            options.time,
            self.roles.eligible,
        )
        spelled = {
            self.roles.action,
            self.roles.success and self.roles.outcome,
            *self.decisions,
            *(name and first.find(name) for name in stated),
        }
        self.source.dialect.plain_numbers = plain_columns(first) - spelled
        parse_plain_columns(first, self.source.dialect.plain_numbers if streaming else ())
        self._chunks = self._progress("reading", head.chunks())
        if not streaming:
            first = read_whole(self._chunks, self.source.size or 1)
            self._chunks = iter([first])
        self.expected_rows = head.rows if streaming else len(first)
        first = join_tables([first, *head.hindsight.late_rows]) if streaming else first
        self.catalogue = catalogue_for(
            options.action_features, self.earlier, options.decimal, options.encoding
        )
        self._index_actions(first, needs_range, continued)
        table, names, log = read_feedback(first, self.roles, options.drop_invalid)
        if not len(table) and not streaming:
            raise no_usable_rows(first.source)
        self.schema = find_schema(
            table,
            self.index.number(table, names, log),
            head,
            self.earlier,
            self.decisions,
            whole=not streaming,
        )
        self.roles = replace(self.schema.roles, unit=head.hindsight.unit or self.schema.roles.unit)
        layout: EncodingLayout = "hashed" if streaming else "matrix"
        self.encoder = self.policies[0].encoder if continued else fit_encoder(self.schema.features, layout)
        self._columns = set(first.columns)
        self._blank = [
            name
            for name, kind in self.encoder.kinds.items()
            if streaming and not self.earlier and kind == "answer" and not first.text(name).any()
        ]
        self._dropped = self._rows = 0

    @property
    def actions(self) -> list[str]:
        return self.index.names

    @property
    def by_position(self) -> bool:
        """Whether each row brings its own actions, so that an action's number means nothing across rows."""
        return self.head.table.actions is not None

    def _index_actions(self, first: Table, needs_range: bool, continued: bool) -> None:
        growing = self.streaming and not needs_range
        self.index = ActionIndex(self.roles, self.options, self.earlier, self.head.hindsight, growing=growing)
        others = [
            name
            for policy in self.policies
            for name in (self.catalogue.names if self.catalogue else policy.actions)
        ]
        others += [name for column in self.decisions for name in read_labels(first, column).names]
        first_pass = (lambda: self._progress("first pass", self.head.again())) if self.streaming else None
        self.index.find(first, first_pass, [] if self.by_position else others)
        if self.catalogue:
            self.index.fix(self.catalogue.names, "--action-features", growing=False)
        elif continued:
            self.index.fix(
                self.policies[0].actions,
                "the policy, which takes no new ones. shortlist does",
                growing=growing,
            )
        if needs_range:
            self.index.scale_rewards(self.policies[0].reward_range if continued else None)

    def chunks(self) -> Iterator[Chunk]:
        for whole_chunk in self._chunks:
            table, names, feedback = read_feedback(
                self._with_all_columns(whole_chunk), self.roles, self.options.drop_invalid
            )
            self._dropped += len(whole_chunk) - len(table)
            if len(table):
                features = self.encoder.read(table) if self.streaming else self.schema.features
                if self.catalogue:
                    features = replace(features, actions=self.catalogue.for_rows(len(table)))
                yield self._complete(table, self.index.number(table, names, feedback).with_features(features))
                self._rows += len(table)
        if not self._rows:
            raise no_usable_rows(whole_chunk.source)

    def _with_all_columns(self, table: Table) -> Table:
        """A column that a stream's first rows lack or leave empty is judged by the first that fill it."""
        new = table.sparse is None and not self.earlier and table.columns.keys() - self._columns
        if new or any(name in table.columns and has_words(table, name) for name in self._blank):
            self.head.hindsight.late_rows.append(table)
            raise RestartError
        absent = self._columns - table.columns.keys()
        return replace(table, columns=table.columns | {name: np.zeros(len(table), TEXT) for name in absent})

    def _complete(self, table: Table, log: Log[Features]) -> "Chunk":
        """Add units and times, and the propensities that are estimated."""
        contexts = row_hashes(log.features)
        roles = self.roles
        hashes = extend_hashes(contexts, Categories(self.actions, log.actions), log.rewards)
        keys = scramble(contexts)
        units = None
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
        if (
            roles.weight
            and self.head.totals is None
            and ((weights := read_weights(table, roles.weight)) != 1).any()
        ):
            log = replace(log, weights=weights)
        log = replace(log, units=units, times=read_times(table, roles.time) if roles.time else None)
        watched: dict[str, Column] = {name: read_numbers(table, name) for name in self.schema.watched}
        if roles.time and log.times is not None:
            watched[roles.time] = log.times
        if roles.rule == "estimate":
            log = replace(log, propensities=self._estimate_propensities(log))
        return Chunk(table, log, hashes, keys, watched)

    @property
    def seeks_unit(self) -> bool:
        return self.options.unit is None and self.roles.unit is None and self.head.totals is None

    def warnings(self, clipped: int) -> list[LogWarning]:
        return reading_warnings(self._dropped, clipped, self.options.clip, self.roles)

    def _progress(self, task: str, chunks: Iterator[Table]) -> Iterator[Table]:
        for chunk in read_ahead(chunks):
            yield chunk
            self._listener.progress(task, int(chunk.position), self.source.size, in_bytes=True)

    def _estimate_propensities(self, log: Log[Features]) -> Floats:
        order = canonical_order(log, self.seed)
        chances = np.empty(len(log))
        log = log.take(order)
        matrix = covariates(log)
        random = stream(self.seed, "propensities")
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
