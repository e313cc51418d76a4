"""The one pipeline of `fit` and `evaluate`: read, judge, estimate, check, and give the verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from otree_cli.analysis.cross_fitting import CrossFitting
from otree_cli.analysis.progressive import Progressive
from otree_cli.analysis.sample import Sample
from otree_cli.analysis.totals import Batches, dealt, people_of, with_table_means
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.errors import InputError, LogWarning, suggestion
from otree_cli.core.log import Log
from otree_cli.core.policy import Distribution
from otree_cli.core.seeds import stream
from otree_cli.deciding.decider import Decider
from otree_cli.evaluation.checks import MOST_UNSUPPORTED, Assignment, overlap_warning
from otree_cli.evaluation.curve import spend_curve
from otree_cli.evaluation.propensities import estimate_propensities
from otree_cli.evaluation.report import Report
from otree_cli.evaluation.tally import Tallies
from otree_cli.evaluation.values import ScoredLog
from otree_cli.evaluation.verdict import Evaluator
from otree_cli.features.columns import read_labels
from otree_cli.features.encoding import covariates
from otree_cli.features.hashing import Fingerprint, are_twins, canonical_order
from otree_cli.features.selection import Features
from otree_cli.features.training_rows import RowSketch, TrainingRows
from otree_cli.logs.leaks import leak_warnings
from otree_cli.logs.reading import Chunk, read_log, read_tables
from otree_cli.logs.roles import POLICY_ACTION
from otree_cli.logs.schema import LogSchema
from otree_cli.logs.source import LogSource
from otree_cli.logs.structure import IDENTICAL
from otree_cli.logs.validation import Summary, validate


class Choices(NamedTuple):
    """Of a policy that is already made. If it is random, the `actions` are the logged ones."""

    actions: Ints
    scores: Floats | None = None
    chances: Floats | None = None
    """Of the logged actions."""
    distribution: Distribution | None = None


Chooser = Callable[[Chunk], Choices]
TRAINING_LOG = LogWarning(
    "training_log",
    "The policy was trained on this log, or on much of it, so the estimate is optimistic. Use fresh rows.",
)
_BY_HALVES = "The policy learned from half of the people, and is judged on the other half."
_TWINS = LogWarning(
    "identical_actions",
    "In each example, all the actions have the same features, so nothing tells them apart, and more rows "
    "would not help. Give each action a feature that names it. Its position and its tag are none.",
)


class Pipeline:
    """`run` reads the whole log. The tallies, the sample and the summary then hold all that is kept of it."""

    def __init__(self, source: LogSource, schema: LogSchema, seed: int, control: str | None = None) -> None:
        """`control` is the one that an earlier policy was judged against."""
        self.source = source
        self.schema = schema
        self.seed = seed
        self._control = control
        self.fingerprint = Fingerprint()
        self.training_rows = TrainingRows()
        """Of the rows that a policy learns here."""
        self.saved: tuple[ScoredLog, Ints] | None = None
        """The sample, and what the policy that `fit` saves chooses for it."""
        rows = source.rows if schema.streaming else len(source.whole())
        self.sample = Sample(schema, rows)
        self._clipped = 0

    def run(self, scheme: CrossFitting | Progressive, choosers: Mapping[str, Chooser]) -> None:
        self._names = list(choosers)
        large = self.source.large_totals
        for number, chunk in enumerate(read_log(self.source, self.schema)):
            if self.schema.roles.rule == "estimate":
                chunk = replace(chunk, log=_with_estimated_propensities(chunk.log, self.seed))
            log = chunk.log
            if not number:
                self.summary = Summary(chunk)
                groups = _stream_groups(log.action_count) if self.schema.streaming else len(log)
                self.tallies = Tallies(groups, len(self.schema.roles.outcomes))
                self.tally = self.tallies.reward
            self.summary.add(chunk)
            self.fingerprint = self.fingerprint.add(chunk.hashes)
            self._clipped += int((log.propensities < (self.source.options.clip or 0)).sum())
            given = [choose(chunk) for choose in choosers.values()]
            taught = self._batches.averaged(chunk) if large else chunk
            scored, order = scheme.score(self._net(taught), [own.actions for own in given])
            if given:
                scored = _with_choices(scored, given[0], order, self.source.options.sequential)
            if scheme.learned is not None:
                self.training_rows.add(scheme.learned, chunk.actions, log.actions, log.rewards)
            segments = None if chunk.segments is None else chunk.segments[order]
            self.sample.add(chunk, scored, order)
            if large:  # Estimates take these people's own outcomes.
                held_out = None if choosers else np.zeros(len(log), bool)
                own = replace(scored, log=self._net(chunk).take(order), held_out=held_out)
                self.tallies.add(own, log.rewards[order], segments)
                continue
            self.tallies.add(scored, log.rewards[order], segments)
            if self.schema.streaming and not choosers:
                self.tallies.learning.add(scored)
            elif scored.held_out is not None and scored.log.times is not None:
                by_time = np.argsort(scored.log.times, kind="stable")
                self.tallies.learning.add(scored.take(by_time[scored.held_out[by_time]]))
        self._method = _BY_HALVES if large and not choosers else scheme.method
        self.actions = list(chunk.actions)
        self.prices = chunk.prices
        if choosers:
            self._judge_totals(list(choosers.values()))

    def finish_with(self, decider: Decider) -> None:
        """Try the policy that `fit` saves on the sample, and on the rest of large totals."""

        def choose(log: Log[Features]) -> Ints:
            return decider.choose(decider.schema.encoder.encode(log.features), log.offered)

        if self.tally.named:
            self.saved = (self.sample.scored, choose(self.sample.scored.log))
        self._judge_totals([lambda chunk: Choices(choose(chunk.log))])

    @cached_property
    def _batches(self) -> Batches:
        large = self.source.large_totals
        assert large is not None
        learned = next(read_tables([large.learned], self.source, self.schema))
        return Batches(learned, self.schema, large.sample.sum())

    def _net(self, chunk: Chunk) -> Log[Features]:
        log = chunk.log
        propensities = np.maximum(log.propensities, self.source.options.clip or 0)
        return replace(log, rewards=log.rewards - chunk.paid, propensities=propensities)

    def _judge_totals(self, choosers: Sequence[Chooser]) -> None:
        """The people of large totals who are not in the sample."""
        large = self.source.large_totals
        schema = replace(self.schema, actions=tuple(self.actions))
        for table, is_held_out in large.others if large else ():
            for chunk in read_tables([table], self.source, schema):
                people = people_of(chunk, schema)
                given = [choose(chunk) for choose in choosers]
                scored = with_table_means(
                    self._net(chunk), [own.actions for own in given], chunk.keys, people
                )
                scored = _with_choices(
                    scored, given[0], np.arange(len(people)), self.source.options.sequential
                )
                if not self._names:
                    scored = replace(scored, held_out=np.full(len(people), is_held_out))
                for cells, rows in dealt(scored, people, self.tally.groups):
                    segments = None if chunk.segments is None else chunk.segments[rows]
                    self.tallies.add(cells, chunk.log.rewards[rows], segments)

    @cached_property
    def evaluator(self) -> Evaluator:
        by_row = self.sample.scored.log.offered.prices
        prices = self.prices if by_row is None else self.prices + by_row.mean(axis=0)
        supported = self._assignment.supported
        roles = self.schema.roles
        options = self.source.options
        learned = not (self._names or self.source.large_totals)
        return Evaluator(
            self.tallies, self.actions, roles, options, prices, supported, self._control, learned
        )

    @cached_property
    def held_out(self) -> ScoredLog:
        scored = self.sample.scored
        return scored if scored.held_out is None else scored.take(np.flatnonzero(scored.held_out))

    def was_learned_by(self, decider: Decider, seen: RowSketch, fingerprint: Fingerprint) -> bool:
        """Given this log as the policy sees it, in today's form and in that of earlier releases."""
        chance = float(self.sample.as_logged.propensities.mean())
        with decider.lock:
            own = decider.training_rows.sketch()
        return own.recur_in(seen, chance) or decider.fingerprint.recurs_in(fingerprint)

    def report(self, more: Sequence[LogWarning] = ()) -> Report:
        roles = self.schema.roles
        warnings = validate(self.summary, self.source, self.schema)
        if roles.success is not None and self.tally.lowest == self.tally.highest == 0:
            hint = suggestion(roles.success, read_labels(self.source.first, roles.outcome).names)
            raise InputError(f"No row's {roles.outcome!r} is {roles.success!r}. {hint}")
        if (clip := self.source.options.clip) is not None:
            message = f"{self._clipped:,} row(s) had their propensity raised to {clip:g}."
            warnings.append(LogWarning("clipped", message))
        found = self.evaluator.report([*warnings, *self._check_rows(), *more], self._names, self.saved)
        if roles.unit and self.schema.streaming:
            found = replace(found, units=self.summary.streamed_units)
        if found.verdict in ("gain", "no_gain") and self.tally.named and self.evaluator.supported.all():
            curve = spend_curve(self.held_out, self.prices, self.evaluator.control, self.actions, self.saved)
            found = replace(found, curve=curve)
        notes = self.summary.notices | self._reading_notes() | self._notes(found)
        left_out = self.schema.left_out
        return replace(found, by=self.source.by, method=self._method, left_out=left_out, notes=notes)

    @cached_property
    def _assignment(self) -> Assignment:
        sample = self.sample
        return Assignment(
            sample.as_logged, sample.watched, self.actions, self.schema.roles, self.source.options.drop
        )

    def _check_rows(self) -> list[LogWarning]:
        log = self.sample.as_logged
        tally = self.tally
        policy = self.source.policy
        options = self.source.options
        # A request's features cannot come from its outcome.
        vouched = options.features is not None or (policy and policy.trusted) or self.source.first.is_live
        warnings = [] if vouched else leak_warnings(log, self.schema.roles, options.drop)
        numbered = enumerate(self.sample.scored.choices, 1)
        choices = {"the policy" if number == 1 else f"policy {number}": chosen for number, chosen in numbered}
        if self.evaluator.baseline is not None:
            choices["the baseline"] = np.full(len(log), self.evaluator.baseline)
        warnings += self._assignment.warnings(
            choices, self.sample.scored.chances, bool(self.source.probability)
        )
        if are_twins(log.offered):
            warnings.append(_TWINS)
        untried = tally.chosen[tally.counts == 0].sum() / tally.chosen.sum()
        if untried > MOST_UNSUPPORTED and tally.named and all(w.code != "no_overlap" for w in warnings):
            warnings.append(overlap_warning(untried, "the policy"))
        if self.source.first.find(POLICY_ACTION) and self._names and not self.source.decisions:
            hint = f" To judge the plan that `predict` made, give --decisions {POLICY_ACTION} and no policy."
            warnings = [
                replace(w, message=w.message + hint) if w.code == "no_overlap" else w for w in warnings
            ]
        return warnings

    def _reading_notes(self) -> dict[str, str]:
        roles = self.schema.roles
        source = self.source
        notes = dict(source.notes)
        if (
            source.policy
            and source.policy.priced
            and not self.schema.priced
            and not source.options.action_cost
        ):
            notes["prices"] = (
                f"The policy's prices are in units of {source.policy.roles.measure!r}, so they are not "
                "applied. Give them with --action-cost."
            )
        if roles.per_unit:
            notes["unit"] = f"Each {roles.unit!r} is one row here, with the {roles.per_unit} of its outcomes."
        elif roles.unit == IDENTICAL:
            notes["unit"] = "Rows with the same features share their action, so they are judged as one unit."
        elif roles.unit:
            notes["unit"] = f"Rows that share {roles.unit!r} are judged together, as one unit."
        if roles.unit and self.schema.streaming and not self.summary.counts_all_units:
            notes["unit_count"] = "The number of units is an estimate."
        if not self.tally.named:
            notes["positions"] = (
                "Each row has its own actions, so a number here is only a position among them."
            )
        if source.large_totals:
            notes["totals"] = (
                f"The checks had a random {self.summary.rows:,} of the rows, and a count in a warning or "
                "a note is of those."
            )
        if source.counted is not None and source.totals is None:
            notes["weights"] = (
                f"This is no table of totals, so {roles.weight!r} is taken for a sampling weight: it weighs "
                "each row, and adds no certainty."
            )
        if filled := self.summary.last.losses.filled:
            notes["blanks"] = f"{filled:,} blank outcome(s) are read as {roles.blank:g}."
        if self.schema.caps:
            cap = max(roles.sign * limit for limit in self.schema.caps)
            notes["winsorized"] = (
                f"{roles.measure!r} is capped at {cap:,.6g}, which changes {self.summary.capped:,} row(s). "
                "The figures are of the capped values."
            )
        return notes

    def _notes(self, report: Report) -> dict[str, str]:
        roles = self.schema.roles
        times = self.sample.scored.log.times
        notes = {}
        if self.schema.streaming and times is not None and (np.diff(times) < 0).mean() > 0.2:
            notes["time"] = f"A stream is judged in the file's order, which is not that of {roles.time!r}."
        if self.source.options.sequential:
            notes["sequential"] = "The intervals hold however often this policy is judged as the log grows."
        if self.source.options.min_effect and not report.min_effect:
            notes["min_effect"] = "The control's mean may be 0, so give --min-effect as an amount."
        low = self.tally.lowest - self.evaluator.prices.max()
        high = self.tally.highest - self.evaluator.prices.min()
        shown = [*report.estimates.values(), report.best_constant]
        if any(abs(roles.sign * each.value - (low + high) / 2) > (high - low) * 0.5001 > 0 for each in shown):
            notes["range"] = (
                f"An estimate lies outside the range of {roles.measure!r}: the reward model, and weighting "
                "rows by their propensities, add noise."
            )
        return notes


def _with_choices(scored: ScoredLog, first: Choices, order: Ints, sequential: bool) -> ScoredLog:
    target = None
    if first.distribution and scored.modelled.shape[1] > 1:
        target = first.distribution.table(scored.log.action_count)[order]
    scores = scored.scores if first.scores is None else first.scores[order]
    chances = None if first.chances is None else first.chances[order]
    return replace(scored, scores=scores, chances=chances, target=target, sequential=sequential)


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
