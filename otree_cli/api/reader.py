"""The first steps of the pipeline: a file's rows, through the roles of its columns, to a log."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from otree_cli.api.memory import read_whole
from otree_cli.api.options import LogOptions, match_labels, unlogged_actions
from otree_cli.api.policy import Policy, prices_for
from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ACTIONS, check_limit
from otree_cli.core.listener import Listener
from otree_cli.core.log import Log
from otree_cli.core.seeds import stream
from otree_cli.evaluation.judgement import LogWarning
from otree_cli.evaluation.propensities import estimate_propensities
from otree_cli.features.columns import has_words, plain_columns, read_labels
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.hashing import canonical_order
from otree_cli.features.roles import Roles, no_usable_rows, read_feedback, reserved_columns
from otree_cli.features.selection import Features, Selection, select_features
from otree_cli.io.reading import read_ahead
from otree_cli.io.source import Input
from otree_cli.io.spelling import sorted_labels, tidy
from otree_cli.io.table import Table

_OFTEN = 5
"""If every action and both extreme rewards come up this often in the first rows, more are unlikely."""


class SurpriseError(Exception):
    """A later row has an action or a reward that the first rows gave no sign of."""


class LogReader:
    """Gives a log in chunks. A log in memory is a stream of one.

    A stream must know its actions and the range of its rewards. Where it may `guess`, it takes them from
    its first rows.
    """

    def __init__(
        self,
        source: Input,
        options: LogOptions,
        listener: Listener,
        *,
        streaming: bool,
        guess: bool,
        seed: int,
        earlier: Policy | None = None,
        decisions: Sequence[str] = (),
    ) -> None:
        self.source, self.options, self.streaming, self.seed = source, options, streaming, seed
        self._listener, self.earlier, chunks = listener, earlier, source.chunks()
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
            *(head.find(name) for name in self._selection(head).text),
        ]
        source.dialect.plain_numbers = plain_columns(head) - set(spelled)
        self._chunks = self._progress("reading", itertools.chain([head], chunks))
        if not streaming:
            head = read_whole(self._chunks, source.size)
            self._chunks = iter([head])
        self._features, self.left_out = self._choose_features(
            read_feedback(head, self.roles, options.drop_invalid)[0]
        )
        self.encoder = fit_encoder(self._features, "hashed" if streaming else "matrix")
        self._find_actions(head, guess)
        self._dropped = self._clipped = 0

    def chunks(self) -> Iterator[tuple[Table, Log[Features]]]:
        """The usable rows, and their log. Rewards are in the user's units, before prices."""
        rows = 0
        for chunk in self._chunks:
            table, names, log = read_feedback(chunk, self.roles, self.options.drop_invalid)
            self._dropped, rows = self._dropped + len(chunk) - len(log), rows + len(log)
            if len(log):
                features = self.encoder.read(table) if self.streaming else self._features
                numbered = self._number_actions(table, names, log.with_features(features))
                yield table, replace(numbered, propensities=self._propensities(numbered))
        if not rows:
            raise no_usable_rows(chunk.source)

    def warnings(self) -> list[LogWarning]:
        return reading_warnings(self._dropped, self._clipped, self.options.clip, self.roles)

    def _progress(self, task: str, chunks: Iterator[Table]) -> Iterator[Table]:
        for chunk in read_ahead(chunks):
            yield chunk
            self._listener.progress(task, chunk.position, self.source.size, in_bytes=True)

    def _selection(self, table: Table) -> Selection:
        """A reward model takes the policy's columns. Others may be outcomes, and would bias it."""
        stated = self.options.selection
        if self.earlier is None or table.sparse is not None or stated.features is not None:
            return stated
        kinds = {table.find(name): kind for name, kind in self.earlier.encoder.kinds.items()}
        text = [name for name in table.columns if kinds.get(name, "number") != "number"]
        text = [name for name in text if kinds[name] == "text" or has_words(table, name)]
        unused = [name for name in table.columns if name not in kinds]
        return Selection(None, [*stated.drop, *unused], [*stated.text, *text])

    def _choose_features(self, table: Table) -> tuple[Features, dict[str, str]]:
        """The features, and why each other column without a role is left out."""
        taken, records = reserved_columns(table, self.roles)
        records = records if self.options.features is None and table.sparse is None else []
        whole = not self.streaming or table.position in (0, self.source.size)
        features, left_out = select_features(
            table, self._selection(table), [*taken, *self.decisions, *records], whole=whole
        )
        return features, left_out | {
            name: "records a decision or its result" for name in records if name not in self.decisions
        }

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
        chosen = (
            [self.earlier.actions] if self.earlier else [read_labels(head, n).names for n in self.decisions]
        )
        unlogged = {name for names in chosen for name in unlogged_actions(names, list(counts), head.source)}
        self.actions, self._limits = sorted_labels([*counts, *unlogged]), limits
        self._counts = np.array([counts[action] for action in self.actions])
        self.prices = prices_for(self.earlier, options, self.actions)
        self.reward_range = (float(limits[0] - self.prices.max()), float(limits[1] - self.prices.min()))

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

    def _number_actions(self, table: Table, names: list[str], log: Log[Features]) -> Log[Features]:
        """Number a chunk's actions as the whole log does, and check what the user stated."""
        actions = np.array(match_labels(names, self.actions), np.int64)[log.actions]
        outside = (log.rewards < self._limits[0]) | (log.rewards > self._limits[1])
        if self._guessed and (outside.any() or not set(names) <= set(self.actions)):
            raise SurpriseError
        if len(bad := np.flatnonzero(actions < 0)):
            raise InputError(
                f"{table.place(bad[:1])}: the action {names[log.actions[bad[0]]]!r} is not in --actions."
            )
        if len(bad := np.flatnonzero(outside)):
            raise InputError(f"{table.place(bad)}: {self.roles.outcome!r} is outside --reward-range.")
        return replace(log, actions=actions, action_count=len(self.actions))

    def _propensities(self, log: Log[Features]) -> Floats:
        rule, counts, chances = self.roles.rule, self._counts, log.propensities
        if rule == "estimate":
            order, chances = canonical_order(log, self.seed), np.empty(len(log))
            matrix, random = self.encoder.encode(log.features[order]), stream(self.seed, "propensities")
            chances[order] = estimate_propensities(matrix, log.actions[order], len(counts), random)
        elif rule:
            shares = counts if rule == "frequency" else counts > 0
            chances = (shares / shares.sum())[log.actions]
        self._clipped += int((chances < (self.options.clip or 0)).sum())
        return np.maximum(chances, self.options.clip or 0)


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
