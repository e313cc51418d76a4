"""The one pipeline of `fit` and `evaluate`: read, score, estimate, check, and give the verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from otree_cli.analysis.notes import estimate_notes, reading_notes
from otree_cli.analysis.sample import Sample
from otree_cli.analysis.scheme import Choices, Chooser, Scheme, with_periods
from otree_cli.analysis.support import Support
from otree_cli.analysis.totals import LargeTotalsScheme
from otree_cli.core.arrays import Ints
from otree_cli.core.errors import InputError, LogWarning, suggestion
from otree_cli.core.log import Log
from otree_cli.core.seeds import stream
from otree_cli.core.threads import started
from otree_cli.deciding.decider import Decider
from otree_cli.evaluation.adaptive import MOST_ADAPTIVE_GROUPS
from otree_cli.evaluation.curve import Curve, spend_curve
from otree_cli.evaluation.evaluator import Evaluator
from otree_cli.evaluation.propensities import estimate_propensities
from otree_cli.evaluation.report import Report
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.tally import Tallies
from otree_cli.evaluation.verdict import make_report
from otree_cli.features.columns import read_labels
from otree_cli.features.covariates import with_covariates
from otree_cli.features.hashing import actions_are_identical, canonical_order
from otree_cli.features.selection import Features
from otree_cli.features.training_rows import RowSketch, TrainingRows
from otree_cli.io.formats.database import control_action
from otree_cli.logs.feedback import Feedback
from otree_cli.logs.leaks import leak_warnings
from otree_cli.logs.periods import Periods, find_periods
from otree_cli.logs.reading import Chunk, read_log
from otree_cli.logs.roles import POLICY_ACTION
from otree_cli.logs.schema import LogSchema
from otree_cli.logs.source import LogSource
from otree_cli.logs.validation import LogSummary, validate

_MOST_GROUPS = 2**15
"""Independent rows are tallied in at most so many groups. An interval's width is then right to 0.4%."""
_IDENTICAL_ACTIONS = LogWarning(
    "identical_actions",
    "In each example, all the actions have the same features, so nothing tells them apart, and more rows "
    "would not help. Give each action a feature that names it. Its position and its tag are none.",
)


def training_log_warning(whose: str = "The policy") -> LogWarning:
    cause = f"{whose} was trained on this log, or on much of it, so its estimate is optimistic."
    return LogWarning("training_log", f"{cause} Use fresh rows.")


class Pipeline:
    """One pass over a log. After `run`, the tallies, the sample and the summary are all that is kept."""

    def __init__(self, source: LogSource, schema: LogSchema, seed: int, control: str | None) -> None:
        """`control` is the action that an earlier policy was compared with. A service's own comes first."""
        self.source = source
        self.schema = schema
        self.seed = seed
        self._control = next(filter(None, map(control_action, source.input.databases)), control)
        self.training_rows = TrainingRows()
        """The rows that a policy is trained on in this pass."""
        self.saved: tuple[ScoredLog, Ints] | None = None
        """The sample, and what the policy that `fit` saves chooses for it."""
        rows = source.rows if schema.streaming else len(source.reader.whole())
        self.sample = Sample(schema, rows)
        self._clipped = 0

    def run(self, scheme: Scheme, choosers: Mapping[str, Chooser]) -> None:
        """Read the log once. `choosers` are the finished policies by name, or none if one is learned."""
        options = self.source.options
        self._policy_names = list(choosers)
        if self.source.large_totals:
            scheme = LargeTotalsScheme(scheme, self.source.large_totals, self.source, self.schema)
        self._scheme = scheme
        policies = list(choosers.values())
        for number, chunk in enumerate(read_log(self.source, self.schema)):
            if self.schema.roles.rule == "estimate":
                chunk = replace(chunk, log=_with_estimated_propensities(chunk.log, self.schema, self.seed))
            if not number:
                log = chunk.log
                self.summary = LogSummary(chunk)
                groups = len(log) if log.units is not None else min(len(log), _MOST_GROUPS)
                groups = _stream_groups(log.action_count) if self.schema.streaming else groups
                periods = self._find_periods(chunk)
                groups = min(groups, MOST_ADAPTIVE_GROUPS) if periods else groups
                self.tallies = Tallies(groups, len(self.schema.roles.outcomes), periods)
                self.tally = self.tallies.reward
            if periods and chunk.log.times is None and not self.source.sample:
                # What stands for the time then orders the folds too, and takes the trend out for the learner.
                chunk = replace(chunk, log=replace(chunk.log, times=chunk.order_for(periods)))
            log = chunk.log
            self.summary.add(chunk)
            self._clipped += int((log.propensities < (options.clip or 0)).sum())
            scored, order = scheme.choose_and_score(chunk, policies, options)
            counted = started(partial(scheme.count, chunk, scored, order, self.tallies), len(log))
            self.sample.add(chunk, with_periods(scored, chunk, order, self.tallies.periods), order)
            if scheme.training_hashes is not None:
                self.training_rows.add(scheme.training_hashes, chunk.actions, log.actions, log.rewards)
                self.training_rows.add_old(chunk.hashes)
            self.actions = list(chunk.actions)
            if not self.schema.streaming:  # The sample is complete, so its checks need not wait.
                _ = self._leaks, self.support
            counted()
        self.prices = chunk.prices
        if policies:
            scheme.finish(self.actions, policies, self.tallies)

    def _find_periods(self, first: Chunk) -> Periods | None:
        if self.schema.streaming or not first.log.offered.named:
            return self.schema.periods
        rows = Feedback(first.table, list(first.actions), first.log.with_features(None))
        return find_periods(rows, self.schema.roles, is_whole=not self.source.totals)

    def finish_with(self, decider: Decider) -> None:
        """Run the policy that `fit` saves on the sample, and on any rows that the scheme kept back."""

        def choose(log: Log[Features]) -> Ints:
            return decider.choose(decider.schema.encoder.encode(log.features), log.offered)

        if self.tally.named:
            self.saved = (self.sample.scored, choose(self.sample.scored.log))
        self._scheme.finish(self.actions, [lambda chunk: Choices(choose(chunk.log))], self.tallies)

    @cached_property
    def evaluator(self) -> Evaluator:
        row_prices = self.sample.scored.log.offered.prices
        prices = self.prices if row_prices is None else self.prices + row_prices.mean(axis=0)
        return Evaluator(
            self.tallies,
            self.actions,
            self.schema.roles,
            self.source.options,
            prices,
            self.support.checks.supported,
            self.support.withdrawn,
            self._control,
            self._scheme.reuses_rows,
            self.saved,
        )

    @cached_property
    def support(self) -> Support:
        return Support(
            self.sample,
            self.actions,
            self.schema,
            self.tallies.periods,
            self.source.options.drop,
            self._scheme.reuses_rows,
        )

    @cached_property
    def held_out(self) -> ScoredLog:
        """The sample's rows that have held-out choices."""
        scored = self.sample.scored
        return scored if scored.held_out is None else scored.take(np.flatnonzero(scored.held_out))

    def was_learned_by(self, decider: Decider, rows: RowSketch) -> bool:
        """Whether the policy was trained on much of this log, whose `rows` are hashed as it encodes them."""
        mean_propensity = float(self.sample.as_logged.propensities.mean())
        with decider.lock:
            return decider.training_rows.sketch().overlaps(rows, mean_propensity)

    def report(self, more_warnings: Sequence[LogWarning]) -> Report:
        roles = self.schema.roles
        warnings = validate(self.summary, self.source, self.schema)
        if roles.success is not None and self.tally.lowest == self.tally.highest == 0:
            hint = suggestion(roles.success, read_labels(self.source.first, roles.outcome).names)
            raise InputError(f"No row's {roles.outcome!r} is {roles.success!r}. {hint}")
        if self._clipped:
            message = f"{self._clipped:,} row(s) had their propensity raised to {self.source.options.clip:g}."
            warnings.append(LogWarning("clipped", message))
        warnings = [*warnings, *self._check_rows(), *more_warnings]
        report = make_report(self.evaluator, warnings, self._policy_names)
        if roles.unit:
            streamed = self.schema.streaming
            units = self.summary.streamed_units if streamed else int(self.summary.last.keys.max()) + 1
            report = replace(report, units=units)
        if report.is_trusted and self.tally.named:
            report = replace(report, curve=self._curve())
        notes = reading_notes(self.source, self.schema, self.summary, self.tally.named)
        notes |= self._scheme.notes(self.summary.rows)
        notes |= estimate_notes(report, self.evaluator, self.schema, self.sample.scored.log.times)
        left_out = {name: reason.value for name, reason in self.schema.left_out.items()}
        return replace(report, by=self.source.by, method=self._scheme.method, left_out=left_out, notes=notes)

    def _curve(self) -> Curve | None:
        """The curve of gain against spend. Where the policy stops, its gain is the report's own."""
        evaluator = self.evaluator
        if self.support.has_starved or not evaluator.supported.all():
            return None
        curve = spend_curve(self.held_out, self.prices, evaluator.control, self.actions, self.saved)
        if curve is None or curve.start_varies or not self.saved:
            return curve
        gain = evaluator.gain_over(self.actions.index(curve.start))
        return replace(curve, stop=replace(curve.stop, gain=gain))

    @cached_property
    def _leaks(self) -> Callable[[], list[LogWarning]]:
        """Starts the search for leaks, and is a function that waits for it."""
        policy = self.source.policy
        options = self.source.options
        came_first = self.source.first.facts.features_came_first
        if options.features is not None or (policy and policy.trusted) or came_first:
            return lambda: []
        log = self.sample.as_logged
        return started(partial(leak_warnings, log, self.schema.roles, options.drop), len(log))

    def _check_rows(self) -> list[LogWarning]:
        leaks = self._leaks  # In a stream, the search starts here.
        warnings = self.support.warnings(self.evaluator, bool(self.source.probability))
        warnings = leaks() + warnings
        if actions_are_identical(self.sample.scored.log.offered):
            warnings.append(_IDENTICAL_ACTIONS)
        if self.source.first.find(POLICY_ACTION) and self._policy_names and not self.source.decisions:
            hint = f" To judge the plan that `predict` made, give --decisions {POLICY_ACTION} and no policy."
            warnings = [
                replace(w, message=w.message + hint) if w.code == "no_overlap" else w for w in warnings
            ]
        return warnings


def _stream_groups(action_count: int) -> int:
    """How many groups a stream's rows are tallied in. Each group holds a sum for each action."""
    return int(np.clip(2**20 // action_count, 256, 4096))


def _with_estimated_propensities(log: Log[Features], schema: LogSchema, seed: int) -> Log[Features]:
    order = canonical_order(log, seed)
    ordered = (replace(log, units=None) if schema.units_return else log).take(order)
    propensities = np.empty(len(log))
    random = stream(seed, "propensities")
    propensities[order] = estimate_propensities(with_covariates(ordered), random)
    return replace(log, propensities=propensities)
