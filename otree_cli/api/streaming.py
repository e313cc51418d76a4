"""`fit` and `evaluate` in one pass of chunks, in memory that does not grow with the log."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from otree_cli.algorithms.offset_linear import OffsetLinear
from otree_cli.api.options import LogOptions, match_labels, unlogged_actions
from otree_cli.api.policy import Policy, prices_for, read_numbers_quickly
from otree_cli.api.prepared import choose_features, fixed_propensities, leak_cautions
from otree_cli.api.survey import Survey
from otree_cli.api.verdict import TRAINING_LOG, Tally, reading_cautions
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.core.listener import Listener
from otree_cli.core.rows import SparseRows, kernel_rows
from otree_cli.features.columns import Categories
from otree_cli.features.hashing import Fingerprint, HashEncoder
from otree_cli.features.roles import RawLog, no_usable_rows, read_feedback
from otree_cli.io.reading import read_ahead
from otree_cli.io.source import Input
from otree_cli.io.spelling import sorted_labels
from otree_cli.io.table import Dialect, Table
from otree_cli.models.linear_tree import predict_rewards
from otree_cli.reports.judgement import Judgement, LogWarning

_REWARD_BITS = 18
Result = TypeVar("Result")


def fit_stream(
    source: Input, algo: str, learner: OffsetLinear, options: LogOptions, listener: Listener
) -> tuple[Policy, Judgement]:
    return _hopefully(partial(_fit, algo, learner), source, options, None, listener)


def evaluate_stream(source: Input, policy: Policy, options: LogOptions, listener: Listener) -> Judgement:
    return _hopefully(partial(_evaluate, policy), source, options, policy, listener)


def _fit(algo: str, learner: OffsetLinear, stream: "_Stream") -> tuple[Policy, Judgement]:
    learner.start(len(stream.actions), 2**32)
    for log, rows in stream.chunks():
        rewards, chosen = stream.unit_rewards(log), np.empty(len(log), np.int64)
        for part, block in learner._blocks(rows):
            learner._learn(
                block, log.actions.codes[part], rewards[part], log.propensities[part], chosen[part]
            )
            stream.model_rewards(log, part, block, chosen)
        stream.judge(log, chosen)
    policy = Policy(
        algo,
        tuple(stream.actions),
        "text",
        stream.encoder,
        learner._model,
        stream.roles,
        tuple(stream.prices.tolist()),
        stream.reward_range,
        tuple(stream.encoder.kinds) if stream.trusted else (),
        stream.fingerprint,
        stream.dialect.has_decimal_comma,
    )
    method = (
        "Each row is judged before it is learned from: this is the average over training, which "
        "understates the final policy."
    )
    description = {"features": stream.encoder.describe(), "left_out": stream.left_out, "model": algo}
    return policy, stream.tally.judgement(stream.cautions(), method, **description)


def _evaluate(policy: Policy, stream: "_Stream") -> Judgement:
    positions = np.array(match_labels(policy.actions, stream.actions))
    for log, rows in stream.chunks():
        chosen = np.empty(len(log), np.int64)
        for part, block in policy.model.scales.blocks(rows):
            chosen[part] = positions[policy.model.decide_block(block)]
            stream.model_rewards(log, part, block, chosen)
        stream.judge(log, chosen)
    cautions = [TRAINING_LOG] * policy.fingerprint.recurs_in(stream.fingerprint) + stream.cautions()
    method = "The reward model and the single action are chosen on the rows before each row."
    return stream.tally.judgement(cautions, method, model=policy.algorithm)


class _SurpriseError(Exception):
    """A later row has an action or a reward that the first rows gave no sign of."""


def _hopefully(work: Callable[["_Stream"], Result], *arguments: Any) -> Result:
    """Trust the first rows to show all actions and rewards. If not, make a first pass and start again."""
    try:
        return work(_Stream(*arguments, hopeful=True))  # type: ignore[misc]
    except _SurpriseError:
        return work(_Stream(*arguments, hopeful=False))  # type: ignore[misc]


class _Stream:
    """Reads a log in chunks, and keeps what is needed to judge choices on it."""

    def __init__(
        self, source: Input, options: LogOptions, policy: Policy | None, listener: Listener, hopeful: bool
    ) -> None:
        self._source, self._options, self._listener = source, options, listener
        self.dialect = source.new_dialect()
        head = next(source.chunks(self.dialect))
        self.roles = options.roles(head, policy.roles if policy else None)
        if self.roles.rule == "estimate":
            raise InputError(
                "--propensity estimate needs the whole log in memory. Choose another --algo, or name a "
                "column."
            )
        self.left_out: dict[str, str] = {}
        if policy:
            assert isinstance(policy.encoder, HashEncoder)
            self.encoder = policy.encoder
        else:
            features, self.left_out = choose_features(
                head, self.roles, options, whole=head.position in (0, source.size)
            )
            self.encoder = HashEncoder.of(features)
        self.trusted = options.features is not None or bool(policy and policy.trusted)
        survey = self._survey(head, hopeful)
        known = list(survey.counts)
        unlogged = unlogged_actions(policy.actions, known, head.source) if policy else []
        self.actions = sorted_labels([*known, *unlogged])
        self._counts = np.array([survey.counts[action] for action in self.actions])
        self.prices, self._limits = prices_for(policy, options, self.actions), (survey.low, survey.high)
        self.reward_range = (float(survey.low - self.prices.max()), float(survey.high - self.prices.min()))
        read_numbers_quickly(self.dialect, self.encoder, head)
        self.tally, self.fingerprint = Tally(self.actions, self.roles, self.prices), Fingerprint()
        self._table, self._tallies = np.zeros(2 << _REWARD_BITS, np.float32), np.zeros((3, len(self.actions)))
        self._dropped = self._clipped = self._repeats = 0
        self._leaks: list[LogWarning] = []

    def chunks(self) -> Iterator[tuple[RawLog, SparseRows]]:
        for chunk in self._read("streaming", self.dialect):
            table, log = read_feedback(chunk, self.roles, self._options.drop_invalid)
            self._dropped += len(chunk) - len(log)
            if len(log):
                log = self._complete(table, replace(log, features=self.encoder.read(table)))
                self._leaders, self._modelled = np.empty(len(log), np.int64), np.empty((len(log), 2))
                yield log, kernel_rows(self.encoder.encode(log.features))
        if not self.fingerprint.rows:
            raise no_usable_rows(chunk.source)

    def unit_rewards(self, log: RawLog, part: slice = slice(None)) -> Floats:
        low, high = self.reward_range
        return np.asarray(
            (log.rewards[part] - self.prices[log.actions.codes[part]] - low) / (high - low or 1)
        )

    def model_rewards(self, log: RawLog, part: slice, block: SparseRows, chosen: Ints) -> None:
        feedback = (log.actions.codes[part], self.unit_rewards(log, part), log.propensities[part])
        outputs = (self._leaders[part], self._modelled[part])
        predict_rewards(
            self._table,
            self._tallies,
            block.indptr,
            block.indices,
            block.values,
            *feedback,
            chosen[part],
            *outputs,
        )

    def judge(self, log: RawLog, chosen: Ints) -> None:
        low, high = self.reward_range
        modelled = low + (high - low) * self._modelled
        self.tally.add(log, chosen, self._leaders, (modelled[:, 0], modelled[:, 1]))

    def cautions(self) -> list[LogWarning]:
        cautions = (
            reading_cautions(self._dropped, self._clipped, self._options.clip, self.roles) + self._leaks
        )
        rows, counts = self.fingerprint.rows, self.tally.counts
        changes, expected = rows - self._repeats, rows * (1 - ((counts / rows) ** 2).sum())
        if expected > 20 and changes < 0.2 * expected:
            message = (
                "The rows seem to be sorted by action. A stream learns in file order, so the policy is "
                "poor and an estimate would be far off. Shuffle the rows, or choose an in-memory --algo."
            )
            cautions.append(LogWarning("sorted_log", message))
        return cautions

    def _complete(self, table: Table, log: RawLog) -> RawLog:
        """Number the actions, fill in the propensities, and check what the user stated."""
        if not self.trusted and not self.fingerprint.rows:
            self._leaks = leak_cautions(log, self.roles)
        self.fingerprint = self.fingerprint.add(log.hashes())
        actions = np.array(match_labels(log.actions.names, self.actions), np.int64)[log.actions.codes]
        outside = (log.rewards < self._limits[0]) | (log.rewards > self._limits[1])
        if self._guessed and (outside.any() or not set(log.actions.names) <= set(self.actions)):
            raise _SurpriseError
        if len(bad := np.flatnonzero(actions < 0)):
            raise InputError(
                f"{table.place(bad[:1])}: the action {log.actions.names[log.actions.codes[bad[0]]]!r} is "
                "not in --actions."
            )
        if len(bad := np.flatnonzero(outside)):
            raise InputError(f"{table.place(bad)}: {self.roles.outcome!r} is outside --reward-range.")
        self._repeats += int((actions[1:] == actions[:-1]).sum())
        chances = (
            fixed_propensities(self.roles.rule, self._counts)[actions]
            if self.roles.rule
            else log.propensities
        )
        chances, clipped = self._options.clipped(chances)
        self._clipped += clipped
        return RawLog(log.features, Categories(self.actions, actions), log.rewards, chances)

    def _survey(self, head: Table, hopeful: bool) -> Survey:
        options, needs_counts = self._options, self.roles.rule == "frequency"
        survey = Survey.of([head], self.roles, options)
        stated = options.actions is not None and options.reward_range is not None
        self._guessed = hopeful and survey.looks_complete and not (stated or needs_counts)
        if needs_counts or not (stated or self._guessed):
            dialect = replace(self.dialect, skip_features=True)
            read_numbers_quickly(dialect, self.encoder, head)
            survey = Survey.of(self._read("first pass", dialect), self.roles, options)
            if not survey.counts:
                raise no_usable_rows(head.source)
        survey.overrule(self.roles, options)
        return survey

    def _read(self, task: str, dialect: Dialect) -> Iterator[Table]:
        for chunk in read_ahead(self._source.chunks(dialect)):
            yield chunk
            self._listener.progress(task, chunk.position, self._source.size, in_bytes=True)
