"""A scheme gives each row of a log choices and modelled rewards that were made without that row.

There are three: cross-fitting in memory, progressive validation in a stream, and either on large totals.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from otree_cli.core.arrays import CACHED_ROWS, Floats, Ints
from otree_cli.core.log import Log
from otree_cli.core.policy import Distribution
from otree_cli.core.threads import single_threaded_blas, started
from otree_cli.evaluation.scored_log import ScoredLog
from otree_cli.evaluation.tally import Tallies
from otree_cli.features.selection import Features
from otree_cli.logs.options import LogOptions
from otree_cli.logs.periods import Periods
from otree_cli.logs.reading import Chunk


class Choices(NamedTuple):
    """What a finished policy does on a chunk. For a stochastic policy, `actions` are the logged ones."""

    actions: Ints
    scores: Floats | None = None
    chances: Floats | None = None
    """A stochastic policy's probability of each logged action."""
    distribution: Distribution | None = None


Chooser = Callable[[Chunk], Choices]


class Scheme:
    method: str
    """How the rows were held out, in a sentence for the report."""
    training_hashes: Ints | None = None
    """Hashes of the latest chunk's contexts, in the file's order, if a policy was trained on them."""
    reuses_rows: bool = False
    """Whether a policy is learned from the same rows that it is evaluated on."""

    def score(self, log: Log[Features], chosen: Callable[[], Ints]) -> tuple[ScoredLog, Ints]:
        """The scored rows, which may be reordered and lack their features, and each one's place in `log`.

        They have choices only if a policy is learned. Otherwise `chosen` waits for the first given policy's.
        """
        raise NotImplementedError

    def choose_and_score(
        self, chunk: Chunk, choosers: Sequence[Chooser], options: LogOptions
    ) -> tuple[ScoredLog, Ints]:
        """`score` a chunk, while the given policies choose for it."""
        with single_threaded_blas():
            choices = started(lambda: [choose(chunk) for choose in choosers], len(chunk.log))
            scored, order = self.score(chunk.net_log(options.clip), lambda: choices()[0].actions)
            return with_choices(scored, choices(), order, options), order

    def count(self, chunk: Chunk, scored: ScoredLog, order: Ints, tallies: Tallies) -> None:
        """Count a scored chunk in the tallies."""
        add_to_tallies(tallies, scored, chunk, order)
        if (ordered := self.in_learning_order(scored)) is not None:
            tallies.learning.add(ordered)

    def in_learning_order(self, scored: ScoredLog) -> ScoredLog | None:
        """The rows that were scored by a policy trained on earlier rows alone, earliest first, if any."""
        return None

    def finish(self, actions: Sequence[str], choosers: Sequence[Chooser], tallies: Tallies) -> None:
        """Count any rows that no chunk had, now that the policies are final."""

    def notes(self, rows: int) -> dict[str, str]:
        """What the report should say of the scheme, given how many rows the chunks had."""
        return {}


def add_to_tallies(tallies: Tallies, scored: ScoredLog, chunk: Chunk, rows: Ints) -> None:
    """Count scored rows, which are these `rows` of the chunk."""
    size = max(CACHED_ROWS, 4 * tallies.reward.groups)
    scored = with_periods(scored.without_features(), chunk, rows, tallies.periods)
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        segments = None if chunk.segments is None else chunk.segments[part]
        block = scored if len(part) == len(rows) else scored.take(slice(start, start + size))
        tallies.add(block, chunk.log.rewards[part], segments)


def with_periods(scored: ScoredLog, chunk: Chunk, rows: Ints, periods: Periods | None) -> ScoredLog:
    """Add the period and the damping of the scored rows, which are these `rows` of the chunk."""
    if periods is None:
        return scored
    places = periods.starts.searchsorted(chunk.order_for(periods)[rows])
    damping = periods.for_actions(chunk.actions).damping[places, scored.log.actions]
    return replace(scored, periods=places, damping=damping)


def with_choices(scored: ScoredLog, choices: list[Choices], order: Ints, options: LogOptions) -> ScoredLog:
    """Add the given policies' choices, and the scores and chances of the first, which gets the verdict."""
    if not choices:
        return scored
    first = choices[0]
    target = None
    if first.distribution and scored.modelled.shape[1] > 1:
        target = first.distribution.table(scored.log.action_count)[order]
    scores = scored.scores if first.scores is None else first.scores.take(order, axis=0)
    chances = None if first.chances is None else first.chances[order]
    scored = replace(scored, choices=[choice.actions[order] for choice in choices])
    return replace(scored, scores=scores, chances=chances, target=target, sequential=options.sequential)
