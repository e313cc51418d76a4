"""Learn from a large table of totals, and evaluate on it, without a row for each person.

Learners get a sample of the people, each with the mean reward of a batch of others like them, so the
sample tells as much as all the batches do. For the estimates, each row's people are split at random among
groups, and one cell stands for a row's people in a group. So every interval is as if each had had a row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from otree_cli.analysis.scheme import Chooser, Scheme, add_to_tallies, with_choices
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.log import Log
from otree_cli.core.seeds import stream
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.tally import Tallies
from otree_cli.features.columns import Categories, read_categories
from otree_cli.features.hashing import extend_hashes
from otree_cli.features.selection import Features
from otree_cli.logs.counts import LargeTotals, read_weights
from otree_cli.logs.options import LogOptions
from otree_cli.logs.reading import Chunk, read_tables
from otree_cli.logs.schema import LogSchema
from otree_cli.logs.source import LogSource

_BY_HALVES = "The policy learned from half of the people, and is judged on the other half."
_FEWEST_GROUPS = 512
_MOST_GROUPS = 2**14
"""An interval's width is then right to about 3%, and to 0.6%."""
_CELLS = 2**22
_CELLS_AT_ONCE = 2**18
_PRIOR_PEOPLE = 100
"""The weight of the prior in each context's mean, so that nobody's reward is over 1% of their own model."""


class LargeTotalsScheme(Scheme):
    """For totals too large to expand. The `inner` scheme scores a sample, and `finish` tallies the rest."""

    def __init__(self, inner: Scheme, totals: LargeTotals, source: LogSource, schema: LogSchema) -> None:
        self._inner = inner
        self._totals = totals
        self._source = source
        self._schema = schema
        self._is_learning = inner.reuses_rows
        self.method = _BY_HALVES if self._is_learning else inner.method
        learned = next(read_tables([totals.learned], source, schema))
        self._batches = _BatchMeans(learned, schema, totals.sample.sum())

    def choose_and_score(
        self, chunk: Chunk, choosers: Sequence[Chooser], options: LogOptions
    ) -> tuple[ScoredLog, Ints]:
        """Train the models on batches' mean rewards."""
        scored, order = self._inner.choose_and_score(self._batches.averaged(chunk), choosers, options)
        self.training_hashes = self._inner.training_hashes
        return scored, order

    def count(self, chunk: Chunk, scored: ScoredLog, order: Ints, tallies: Tallies) -> None:
        """Tally the sample's logged rewards."""
        held_out = np.zeros(len(order), bool) if self._is_learning else None
        log = chunk.net_log(self._source.options.clip).take(order)
        add_to_tallies(tallies, replace(scored, log=log, held_out=held_out), chunk, order)

    def finish(self, actions: Sequence[str], choosers: Sequence[Chooser], tallies: Tallies) -> None:
        """Count the people who are not in the sample."""
        options = self._source.options
        schema = replace(self._schema, actions=tuple(actions))
        for table, is_held_out in self._totals.others:
            for chunk in read_tables([table], self._source, schema):
                people = _people(chunk, schema)
                choices = [choose(chunk) for choose in choosers]
                chosen = [choice.actions for choice in choices]
                scored = _score_by_cell_means(chunk.net_log(options.clip), chosen, chunk.keys, people)
                scored = with_choices(scored, choices, np.arange(len(people)), options)
                if self._is_learning:
                    scored = replace(scored, held_out=np.full(len(people), is_held_out))
                for cells, rows in _split_into_groups(scored, people, tallies.reward.groups):
                    add_to_tallies(tallies, cells, chunk, rows)

    def notes(self, rows: int) -> dict[str, str]:
        note = (
            f"The checks had a random {rows:,} of the rows, and a count in a warning or a note is of those."
        )
        return {"totals": note}


def _people(totals: Chunk, schema: LogSchema) -> Ints:
    return read_weights(totals.table, str(schema.roles.weight)).astype(np.int64)


class _BatchMeans:
    """Gives each of the `sample_rows` the mean reward of a batch of like people in the `totals`."""

    def __init__(self, totals: Chunk, schema: LogSchema, sample_rows: float) -> None:
        self._schema = schema
        self._keys, cells = np.unique(self._cells(totals), return_inverse=True)
        people = _people(totals, schema)
        further = [] if totals.log.outcomes is None else [totals.log.outcomes]
        values = np.column_stack([totals.log.rewards, *further])

        def cell_means(columns: Floats) -> Floats:
            sums = np.column_stack([np.bincount(cells, people * column) for column in columns.T])
            return np.asarray(sums / np.bincount(cells, people)[:, None])

        self._means = cell_means(values)
        self._errors = np.sqrt(cell_means((values - self._means[cells]) ** 2) * sample_rows / people.sum())
        self._random = stream("batches")

    def averaged(self, chunk: Chunk) -> Chunk:
        """The chunk with each reward as its cell's exact mean, plus the noise that a batch's mean has."""
        cells = np.searchsorted(self._keys, self._cells(chunk))
        noise = self._random.standard_normal(len(cells))
        noise -= np.bincount(cells, noise)[cells] / np.bincount(cells)[cells]
        values = self._means[cells] + noise[:, None] * self._errors[cells]
        rewards = values[:, 0].clip(*self._schema.reward_limits)
        further = None if chunk.log.outcomes is None else values[:, 1:]
        return replace(chunk, log=replace(chunk.log, rewards=rewards, outcomes=further))

    def _cells(self, chunk: Chunk) -> Ints:
        """A hash of each row, which is equal for rows that differ in their outcomes alone."""
        log = chunk.log
        eligible = self._schema.roles.eligible
        lists = [read_categories(chunk.table, eligible)] if eligible else []
        actions = Categories(list(chunk.actions), log.actions)
        return extend_hashes(chunk.keys, actions, log.propensities, *lists, *chunk.balance_columns.values())


def _score_by_cell_means(log: Log[Features], choices: list[Ints], contexts: Ints, people: Ints) -> ScoredLog:
    """Score rows with each action's shrunken mean in each context as the model. `contexts` are hashes."""
    codes = np.unique(contexts, return_inverse=True)[1]
    cells = codes * log.action_count + log.actions
    size = (codes.max() + 1) * log.action_count
    counts = np.bincount(cells, people, size).reshape(-1, log.action_count)

    def means(values: Floats) -> Floats:
        sums = np.bincount(cells, people * values, size).reshape(counts.shape)
        overall = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
        return np.asarray((sums + _PRIOR_PEOPLE * overall) / (counts + _PRIOR_PEOPLE))[codes]

    further = None if log.outcomes is None else np.stack([means(column) for column in log.outcomes.T], axis=1)
    return ScoredLog(log, choices, means(log.rewards), outcome_models=further)


def _split_into_groups(scored: ScoredLog, people: Ints, most_groups: int) -> Iterator[tuple[ScoredLog, Ints]]:
    """Split each row's people at random. Yields cells, with their group as the unit, and each cell's row."""
    groups = min(most_groups, int(np.clip(_CELLS // len(people), _FEWEST_GROUPS, _MOST_GROUPS)))
    step = 1 + _CELLS_AT_ONCE // (groups * max(1, scored.log.action_count // 8))
    random = np.random.default_rng(0)
    for start in range(0, len(people), step):
        counts = random.multinomial(people[start : start + step], np.full(groups, 1 / groups))
        rows, units = np.nonzero(counts)
        cells = scored.take(start + rows)
        yield replace(cells, log=replace(cells.log, units=units), copies=counts[rows, units]), start + rows
