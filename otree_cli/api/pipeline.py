"""The one pipeline of `fit` and `evaluate`: read, judge, estimate, check, and give the verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from otree_cli.api.cross_fitting import CrossFitting
from otree_cli.api.progressive import Progressive
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError, LogWarning, suggestion
from otree_cli.core.log import Log
from otree_cli.core.seeds import stream
from otree_cli.evaluation.checks import MOST_UNSUPPORTED, check_assignment, overlap_warning
from otree_cli.evaluation.curve import control_action, spend_curve
from otree_cli.evaluation.judgement import Judgement
from otree_cli.evaluation.propensities import estimate_propensities
from otree_cli.evaluation.tally import Tally
from otree_cli.evaluation.values import Judged
from otree_cli.evaluation.verdict import Baseline, judge_tally
from otree_cli.features.columns import read_labels
from otree_cli.features.encoding import covariates
from otree_cli.features.hashing import Fingerprint, canonical_order
from otree_cli.features.selection import Column, Features
from otree_cli.logs.leaks import leak_warnings
from otree_cli.logs.reading import Chunk, read_log
from otree_cli.logs.schema import LogSchema
from otree_cli.logs.source import LogSource
from otree_cli.logs.structure import IDENTICAL
from otree_cli.logs.validation import Summary, validate

Chooser = Callable[[Chunk], tuple[Ints, Floats | None]]
"""Gives the actions of a policy that is already made, and its scores if it has any."""
TRAINING_LOG = LogWarning(
    "training_log",
    "The policy was trained on this log, or on much of it, so the estimate is optimistic. Use fresh rows.",
)


class Pipeline:
    """`run` reads the whole log. The tally, the sample and the summary then hold all that is kept of it."""

    def __init__(self, source: LogSource, schema: LogSchema, seed: int) -> None:
        self.source = source
        self.schema = schema
        self.seed = seed
        self.fingerprint = Fingerprint()
        rows = source.rows if schema.streaming else len(source.whole())
        self.sample = Sample(schema, rows)
        self._clipped = 0

    def run(self, scheme: CrossFitting | Progressive, choosers: Mapping[str, Chooser]) -> None:
        self._names = list(choosers)
        floor = self.source.options.clip or 0
        for number, chunk in enumerate(read_log(self.source, self.schema)):
            if self.schema.roles.rule == "estimate":
                chunk = replace(chunk, log=_with_estimated_propensities(chunk.log, self.seed))
            log = chunk.log
            if not number:
                self.summary = Summary(chunk)
                self.tally = Tally(_stream_groups(log.action_count) if self.schema.streaming else len(log))
            self.summary.add(chunk)
            self.fingerprint = self.fingerprint.add(chunk.hashes)
            self._clipped += int((log.propensities < floor).sum())
            rewards = log.rewards - chunk.prices[log.actions]
            net = replace(log, rewards=rewards, propensities=np.maximum(log.propensities, floor))
            given = [choose(chunk) for choose in choosers.values()]
            judged, order = scheme.judge(net, [chosen for chosen, _ in given])
            if given and (scores := given[0][1]) is not None:
                judged = replace(judged, scores=scores[order])
            self.tally.add(judged, log.rewards[order])
            self.sample.add(chunk, judged, order)
        self._method = scheme.method
        self.actions = list(chunk.actions)
        self.prices = chunk.prices

    @cached_property
    def baseline(self) -> Baseline:
        return Baseline.of(self.tally, self.actions, self.source.options.baseline)

    @cached_property
    def held_out(self) -> Judged:
        judged = self.sample.judged
        return judged if judged.held_out is None else judged.take(np.flatnonzero(judged.held_out))

    def judgement(self, more: Sequence[LogWarning] = ()) -> Judgement:
        roles = self.schema.roles
        warnings = validate(self.summary, self.source, self.schema)
        if roles.success is not None and self.tally.lowest == self.tally.highest == 0:
            hint = suggestion(roles.success, read_labels(self.source.first, roles.outcome).names)
            raise InputError(f"No row's {roles.outcome!r} is {roles.success!r}. {hint}")
        if (clip := self.source.options.clip) is not None:
            message = f"{self._clipped:,} row(s) had their propensity raised to {clip:g}."
            warnings.append(LogWarning("clipped", message))
        warnings += [*self._check_rows(), *more]
        found = judge_tally(self.tally, self.actions, roles, self.baseline, warnings, self._names)
        if roles.unit and self.schema.streaming:
            found = replace(found, units=round(self.tally.rows * (1 - self.summary.units.repeats)))
        if found.verdict in ("gain", "no_gain") and self.tally.named:
            control = control_action(self.actions, self.baseline.action, not self.baseline.picked)
            found = replace(found, curve=spend_curve(self.held_out, self.prices, control, self.actions))
        outcome = f"{found.outcome} net of prices" if self.prices.any() else found.outcome
        notes = self.summary.notices | self._notes(found)
        left_out = self.schema.left_out
        return replace(found, outcome=outcome, method=self._method, left_out=left_out, notes=notes)

    def _check_rows(self) -> list[LogWarning]:
        log = self.sample.as_logged
        tally = self.tally
        policy = self.source.policy
        vouched = self.source.options.features is not None or (policy and policy.trusted)
        warnings = [] if vouched else leak_warnings(log, self.schema.roles)
        numbered = enumerate(self.sample.judged.choices, 1)
        choices = {"the policy" if number == 1 else f"policy {number}": chosen for number, chosen in numbered}
        if self.baseline.action is not None:
            choices["the baseline"] = np.full(len(log), self.baseline.action)
        warnings += check_assignment(log, self.sample.watched, choices, self.actions, self.schema.roles)
        untried = tally.chosen[tally.counts == 0].sum() / tally.chosen.sum()
        if untried > MOST_UNSUPPORTED and tally.named and all(w.code != "no_overlap" for w in warnings):
            warnings.append(overlap_warning(untried, "the policy"))
        return warnings

    def _notes(self, judgement: Judgement) -> dict[str, str]:
        roles = self.schema.roles
        policy = self.source.policy
        times = self.sample.judged.log.times
        notes = {}
        if policy and any(policy.prices) and not self.prices.any() and not self.source.options.action_cost:
            notes["prices"] = (
                f"The policy's prices are in units of {policy.roles.outcome!r}, so they are not applied. "
                "Give them with --action-cost."
            )
        if roles.unit == IDENTICAL:
            notes["unit"] = "Rows with the same features share their action, so they are judged as one unit."
        elif roles.unit:
            notes["unit"] = f"Rows that share {roles.unit!r} are judged together, as one unit."
        if self.schema.streaming and times is not None and (np.diff(times) < 0).mean() > 0.2:
            notes["time"] = f"A stream is judged in the file's order, which is not that of {roles.time!r}."
        low = self.tally.lowest - self.prices.max()
        high = self.tally.highest - self.prices.min()
        shown = [*judgement.estimates.values(), judgement.best_constant]
        if any(abs(roles.sign * each.value - (low + high) / 2) > (high - low) * 0.5001 > 0 for each in shown):
            notes["range"] = (
                f"An estimate lies outside the range of {roles.outcome!r}: weighting rows by their "
                "propensities adds noise."
            )
        return notes


def _stream_groups(action_count: int) -> int:
    """A stream keeps a sum for each of its groups and actions."""
    return int(np.clip(2**20 // action_count, 256, 4096))


def _with_estimated_propensities(log: Log[Features], seed: int) -> Log[Features]:
    order = canonical_order(log, seed)
    ordered = log.take(order)
    chances = np.empty(len(log))
    random = stream(seed, "propensities")
    chances[order] = estimate_propensities(ordered.with_features(covariates(ordered)), random)
    return replace(log, propensities=chances)


_STREAM_ROWS = 40_000
_SPARSE_ROWS = 10_000
_MEMORY_ROWS = 300_000
_GOLDEN = (5**0.5 - 1) / 2


class Sample:
    """An even sample of the judged rows."""

    def __init__(self, schema: LogSchema, expected_rows: float) -> None:
        streamed = _STREAM_ROWS if schema.encoder.indices is None else _SPARSE_ROWS
        self._share = (streamed if schema.streaming else _MEMORY_ROWS) / expected_rows
        self._rows = 0
        self._parts: list[Judged] = []
        self._stated: list[Floats] = []
        self._watched: list[Features] = []

    def add(self, chunk: Chunk, judged: Judged, order: Ints) -> None:
        turns = (self._rows + np.arange(len(order))) * _GOLDEN
        rows = np.flatnonzero(turns - np.floor(turns) < self._share)
        self._rows += len(order)
        self._parts.append(judged.take(rows))
        self._stated.append(np.array([chunk.log.rewards[order[rows]], chunk.log.propensities[order[rows]]]))
        self._watched.append(Features(len(order), chunk.watched)[order[rows]])

    @cached_property
    def judged(self) -> Judged:
        parts = self._parts
        if len(parts) == 1:
            return parts[0]
        log = Log.join([part.log for part in parts], Features.join([part.log.features for part in parts]))

        def stacked(tables: list[Floats]) -> Floats:
            """A table that is narrower lacks later actions, or has one figure for all."""
            width = log.action_count if any(table.shape[1] > 1 for table in tables) else 1
            return np.vstack([np.pad(each, ((0, 0), (0, width - each.shape[1])), "edge") for each in tables])

        scores = [part.scores for part in parts if part.scores is not None]
        choices = [np.concatenate(chosen) for chosen in zip(*(part.choices for part in parts), strict=True)]
        modelled = stacked([part.modelled for part in parts])
        return Judged(log, choices, modelled, scores=stacked(scores) if len(scores) == len(parts) else None)

    @property
    def as_logged(self) -> Log[Features]:
        """With rewards before prices, and propensities before clipping."""
        rewards, propensities = np.hstack(self._stated)
        return replace(self.judged.log, rewards=rewards, propensities=propensities)

    @property
    def watched(self) -> dict[str, Column]:
        return Features.join(self._watched).columns
