"""`predict`: an action for each row, a chunk at a time."""

import numbers
import secrets
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.core.arrays import Array, Floats, Ints
from otree_cli.core.errors import InputError, Listener, check_number, listing
from otree_cli.core.limits import LARGEST_NUMBER
from otree_cli.core.policy import Policy
from otree_cli.core.seeds import Random, stream
from otree_cli.deciding.budget import Limits, plan_within
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.holdout import Holdout
from otree_cli.deciding.new_actions import WithNewActions
from otree_cli.deciding.notices import caveats, exploring_caveat, reminder
from otree_cli.features.catalogue import split_action_names
from otree_cli.features.encoding import Encoder
from otree_cli.features.times import missing_time, time_of
from otree_cli.io.memory import FEWER_ROWS_REMEDY, check_fits
from otree_cli.io.source import Origin
from otree_cli.io.spelling import fold, tidy
from otree_cli.io.table import Table
from otree_cli.logs import contexts as reader
from otree_cli.logs.contexts import Contexts, check_choosable, read_contexts
from otree_cli.logs.options import LogOptions, by_action
from otree_cli.logs.roles import LOGGED_ACTION, POLICY_ACTION, SUPERSEDED, optional_column
from otree_cli.logs.schema import Schema
from otree_cli.logs.source import open_catalogue, open_input, other_columns, read_action_features
from otree_cli.logs.stray_rows import refuse_stray_rows

_DRIFT = 0.3
"""A feature gets a notice if its share of blank or unseen values is this much higher than in training."""


@dataclass(frozen=True)
class PredictOptions:
    keep: Sequence[str] = ()
    scores: bool = False
    epsilon: float | None = None
    budget: float | None = None
    cap: Mapping[Hashable, float] | None = None
    seed: int | None = None
    holdout: float | None = None
    unit: str | None = None
    baseline: Hashable | None = None
    salt: str | None = None
    reminds: bool = False
    """Whether a notice repeats what `fit` recommended, where the actions depart from that."""


class Prediction:
    """A policy's actions, scores or probabilities for a file or DataFrame. `options` say how to read it."""

    def __init__(
        self, decider: Decider, origin: "Origin | Table", options: LogOptions, listener: Listener
    ) -> None:
        decider.check_has_actions()
        self.source = open_input(origin, decider.schema, options)
        self._first = first = self.source.head()[0]
        decider = _with_action_features(decider, options)
        reserved = ["action", "reward", "propensity", options.eligible]
        names = other_columns(first, reserved)
        not_kept = other_columns(first, [*reserved, *options.drop])
        if len(names) != len(decider.schema.encoder.columns):  # A kept column may be a feature, or an id.
            names = not_kept
        self._schema = decider.schema.matched_to(first, names)
        if decider.schema.unnamed and names != not_kept:
            listener.notice(f"The features are taken to be {listing(map(repr, names))}, in this order.")
        self._decider = replace(decider, schema=self._schema)
        self._eligible = options.eligible
        self._listener = listener

    def scores(self) -> Iterator[dict[str, Array]]:
        return (self._scores(contexts) for _, contexts in self._read((), self._listener, choosing=False))

    def probabilities(self, epsilon: float | None) -> Iterator[dict[str, Array]]:
        epsilon = self._decider.epsilon if epsilon is None else epsilon
        for _, contexts in self._read((), self._listener):
            table = self._decider.distribution(contexts, epsilon).table(len(contexts.names))
            yield {f"probability_{name}": table[:, number] for number, name in enumerate(contexts.names)}

    def decisions(self, options: PredictOptions) -> Iterator[dict[str, Array]]:
        """The output's columns, for each chunk."""
        seed = secrets.randbelow(2**31) if options.seed is None else options.seed
        holdout = self._holdout(options)
        renamed = _superseded_names(self._schema, randomised=options.epsilon is not None or bool(holdout))
        kept = _kept_columns(self._first, options.keep, renamed, self._listener)
        if holdout:
            kept.setdefault(holdout.unit, holdout.unit)
        action_counts = Counter[str]()
        random = stream(seed, "explore")
        plan = self._plan(options, random, holdout) if options.budget is not None or options.cap else None
        tags = self._first.actions.tags if self._first.actions else None
        score_names: list[str] = []
        rows = 0
        drawn = False
        for table, contexts in self._read(kept, self._listener):
            if plan:
                chosen = plan[0][rows : rows + len(table)]
                propensities = plan[1][rows : rows + len(table)]
            elif options.epsilon is None:
                chosen = self._decider.choose(contexts.features, contexts.offered)
            else:
                chosen, propensities = self._decider.distribution(contexts, options.epsilon).draw(random)
            columns = {new: self.source.raw_column(table, name) for name, new in kept.items()}
            named = labels_of(self._schema, contexts.names)
            action_counts.update(dict(zip(contexts.names, np.bincount(chosen).tolist(), strict=False)))
            columns["action"] = named[chosen]
            if holdout:
                assigned, propensities = holdout.assign(table, chosen, contexts.offered)
                columns["action"] = named[assigned]
                columns["propensity"] = propensities
                columns[POLICY_ACTION] = named[chosen]
            if tags is not None and tags.any() and table.actions and table.actions.tags is not None:
                columns["action_tag"] = table.actions.tags[table.actions.first + chosen].astype(object)
            if options.epsilon is not None:
                columns["propensity"] = propensities
                drawn = drawn or bool((propensities < 1).any())
            if options.scores:
                scores = self._scores(contexts)
                score_names = score_names or list(dict.fromkeys([*_score_names(self._schema), *scores]))
                if len(scores) > len(score_names):
                    raise InputError(f"{table.source}: a row has more actions than --scores has columns.")
                columns |= {name: scores.get(name, np.full(len(table), np.nan)) for name in score_names}
            yield columns
            rows += len(table)
        notices = list(caveats(self._schema.roles, self._first, limited=bool(plan), scores=options.scores))
        if options.epsilon:
            notices.append(exploring_caveat(self._decider))
        if options.reminds:
            notices.append(reminder(self._decider, action_counts, altered=bool(plan or options.epsilon)))
        for notice in filter(None, notices):
            self._listener.notice(notice)
        # A fixed seed would give the same rows the same "random" action each day.
        if drawn and options.seed is None:
            self._listener.notice(f"Exploring with a fresh seed. To repeat these draws, give --seed {seed}.")

    def _holdout(self, options: PredictOptions) -> Holdout | None:
        if options.holdout is None:
            if (options.unit, options.baseline, options.salt) != (None, None, None):
                raise InputError("--unit, --baseline and --salt are for --holdout.")
            return None
        check_number("--holdout", options.holdout, 0, 0.99, above=True)
        if options.epsilon is not None:
            raise InputError("--holdout and --epsilon are two ways to randomise. Give one.")
        fitted_unit = self._schema.roles.unit
        unit = optional_column(self._first, options.unit and str(options.unit), fitted_unit, "unit")
        if unit is None:
            raise InputError("--holdout needs --unit COL, the customer or the like that stays held out.")
        baseline = None if options.baseline is None else tidy(str(options.baseline))
        holdout = Holdout.of(self._decider, options.holdout, unit, baseline, str(options.salt or ""))
        self._listener.notice(f"Held-out rows get {self._schema.actions[holdout.control]!r}.")
        return holdout

    def _read(
        self, kept: Iterable[str], listener: Listener, *, choosing: bool = True
    ) -> Iterator[tuple[Table, Contexts]]:
        schema = self._schema
        expects_eligibility = schema.roles.eligible and self._eligible is None
        if expects_eligibility and not reader.eligibility_column(self._first, schema, None):
            listener.notice(reader.missing_eligibility(schema))
        if notice := missing_time(self._first, schema.encoder.derived):
            listener.notice(notice)
        optional = schema.encoder.kinds if schema.encoder.takes_new_columns else ()
        first = schema.encoder.list_items.add_to_table(self._first)
        if absent := [name for name in optional if not first.find(name)]:
            listener.notice(
                f"There is no column {listing(map(repr, absent), 3)}, so every row has a gap there."
            )
        gaps = Counter[str]()
        notices: dict[str, str] = {}
        rows = empty_rows = 0
        self.source.expect_numbers(self._first, [*kept, *schema.spelled, self._eligible])
        for table in self.source.chunks():
            refuse_stray_rows(table, self._first, schema.encoder, is_first=not rows)
            contexts, features = read_contexts(table, schema, self._eligible)
            if choosing:
                check_choosable(contexts, table)
            yield table, contexts
            gaps.update(schema.encoder.count_gaps(features))
            notices |= table.notices
            rows += len(table)
            empty_rows += table.empty_rows
            listener.progress("predicting", int(table.position), self.source.size, in_bytes=True)
        for notice in [*notices.values(), *_drift_notices(schema.encoder, gaps, rows)]:
            listener.notice(notice)
        if empty_rows:
            remedy = "Match rows by an id, with --keep."
            listener.notice(f"{empty_rows:,} row(s) with only empty cells got no action. {remedy}")

    def _scores(self, contexts: Contexts) -> dict[str, Array]:
        table = self._schema.roles.sign * self._decider.expected_rewards(contexts.features, contexts.offered)
        return {f"score_{name}": scores for name, scores in zip(contexts.names, table.T, strict=False)}

    def _plan(self, options: PredictOptions, random: Random, holdout: Holdout | None) -> tuple[Ints, Floats]:
        """Every row's action and propensity within the limits, which takes a first pass over the file."""
        schema = self._schema
        if not schema.named_actions:
            raise InputError("Limits need actions that mean the same on every row. Here each has its own.")
        if options.budget is not None:
            check_number("--budget", options.budget, -LARGEST_NUMBER, LARGEST_NUMBER)
            if not schema.priced:
                raise InputError("This policy has no prices. Fit it with --action-cost, or use --cap.")
        for action, count in (options.cap or {}).items():
            if not isinstance(count, numbers.Real) or count < 0 or not float(count).is_integer():
                raise InputError(f"The cap on {action!r} must be a whole number, 0 or more, not {count}.")
        caps = by_action(options.cap or {}, schema.actions, "--cap", np.inf)
        greedy = (Policy.distribution, WithNewActions.distribution)
        if self._decider.explores and type(self._decider.policy).distribution not in greedy:
            self._listener.notice("Under limits only --epsilon explores. The policy's own way is off.")
        rows = len(self._first) * self._first.times_over(self.source.size)
        check_fits(self._first.source, rows * len(schema.actions), FEWER_ROWS_REMEDY)
        scores = []
        allowed = []
        row_prices = []
        for _, (features, offered, *_) in self._read((), Listener()):
            table = np.nan_to_num(self._decider.expected_rewards(features, offered), nan=-LARGEST_NUMBER)
            scores.append(np.where(self._decider.choosable(offered).mask, table, -np.inf))
            allowed.append(np.broadcast_to(offered.allowed_mask, table.shape))
            if offered.prices is not None:
                row_prices.append(offered.prices)
        prices = np.array(schema.prices) + (np.vstack(row_prices) if row_prices else 0)
        if holdout and caps[holdout.control] < np.inf:
            raise InputError("--holdout gives more rows the control, so that can have no --cap.")
        budget = np.inf if options.budget is None else options.budget
        if holdout and budget < np.inf and (prices[..., holdout.control] > prices.min(axis=-1)).any():
            raise InputError("--holdout keeps to a --budget only if the control is the cheapest action.")
        limits = Limits(prices, budget, caps, schema.actions)
        explorable = np.vstack(allowed) & self._decider.explorable(schema.actions)
        return plan_within(np.vstack(scores), explorable, limits, options.epsilon or 0, random)


def labels_of(schema: Schema, names: Sequence[str]) -> Array:
    """The actions with these names, in the type that the training log's had."""
    labels = list(map(schema.label, names))
    return np.array(labels, object if str in map(type, labels) else None)


def _with_action_features(decider: Decider, options: LogOptions) -> Decider:
    """The policy over the actions of any --action-features."""
    similarity = decider.schema.similarity
    if similarity is None or options.action_features is None:
        return decider.snapshot(open_catalogue(decider.schema, options))
    names, table = split_action_names(read_action_features(options.action_features, options))
    return decider.with_new(dict(zip(names, similarity.read(table), strict=True)), always=True)


def _score_names(schema: Schema) -> list[str]:
    return [f"score_{name}" for name in schema.actions]


def _superseded_names(schema: Schema, randomised: bool) -> dict[str, str]:
    """The new name of each input column, by its folded name, that would pass for a column of the output."""
    roles = schema.roles
    old = [roles.action, roles.outcome, roles.propensity, "action", "reward", "propensity", LOGGED_ACTION]
    old += [*roles.outcomes, POLICY_ACTION]
    renamed = {fold(name): SUPERSEDED + name for name in old} if randomised else {"action": LOGGED_ACTION}
    return renamed | {fold(name): SUPERSEDED + name for name in _score_names(schema)}


def _drift_notices(encoder: Encoder, gaps: Counter[str], rows: int) -> Iterator[str]:
    time = time_of(encoder.derived)
    for column in encoder.columns:
        if time and column.name in time.names:  # A short log does not have every weekday.
            continue
        if gaps[column.name] / rows > column.gaps + _DRIFT and gaps[column.name] >= 10:
            yield (
                f"{column.name!r} is blank or has an unseen value on {gaps[column.name] / rows:.0%} of the "
                f"rows, against {column.gaps:.0%} in training, so these actions may be far off. Check it."
            )


def _kept_columns(
    table: Table, keep: Sequence[str], renamed: dict[str, str], listener: Listener
) -> dict[str, str]:
    """Each kept column's name in the output.

    Exploring output is the next log, where an earlier decision or result must not pass for the new one.
    """
    everything = list(keep) == ["all"] and "all" not in table.columns
    names = list(table.columns) if everything else [table.require(name, " to keep") for name in keep]
    kept = dict(zip(names, names, strict=True))
    for name in kept:
        if fold(name) in renamed:
            kept[name] = renamed[fold(name)]
            while kept[name] in table.columns:
                kept[name] = SUPERSEDED + kept[name]
            listener.notice(f"The input's column {name!r} is written as {kept[name]!r}.")
    return kept
