"""A data set or a generated problem as a stream of rounds, in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.core.arrays import Ints, SparseRows, as_rows
from otree_cli.core.seeds import Random
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.selection import Features
from otree_cli.simulation.environments import (
    LABEL_NOISE,
    TOPICS,
    WORDS,
    Environment,
    SyntheticProblem,
    topic_stream,
)
from otree_cli.simulation.rewards import Binary, Exact, Rewards
from otree_cli.simulation.sources import Source

_CHUNK = 20_000


@dataclass(frozen=True)
class Rounds:
    contexts: SparseRows
    environment: Environment
    best: Ints | None
    """Each round's best action, unless that is simply its label."""

    def __len__(self) -> int:
        return len(self.contexts)

    def take(self, rows: Ints) -> "Rounds":
        best = None if self.best is None else self.best[rows]
        return Rounds(self.contexts[rows], self.environment.take(rows), best)

    def payoffs(self, rewards: Rewards, random: Random) -> SparseRows:
        """Every action's reward in each round. An algorithm sees only that of the action it played."""
        environment = self.environment
        if environment.means is None and isinstance(rewards, Binary | Exact):
            return SparseRows.one_hot(environment.labels, environment.action_count)
        from scipy.sparse import csr_matrix

        return as_rows(csr_matrix(rewards.draw(environment.table(), random)))

    def changed(self) -> "Rounds":
        """The rounds after a change: action a pays what a - 1 did. With action features, r becomes 1 - r."""
        old = self.environment
        if old.action_features is not None:
            new = Environment.of_means(old.features, 1 - old.table(), old.action_features)
            return Rounds(self.contexts, new, new.labels)
        means = None if old.means is None else np.roll(old.means, 1, axis=1)
        new = replace(old, labels=(old.labels + 1) % old.action_count, means=means)
        return Rounds(self.contexts, new, None if self.best is None else (self.best + 1) % old.action_count)


def as_stream(
    source: Source, random: Random, count: int, *, drawn: bool = False, change_at: int | None = None
) -> Iterator[Rounds]:
    """`count` of a set's rows in a random order, or `drawn` with replacement. Features are not scaled."""
    unchanged = count if change_at is None else change_at
    for rounds in _chunks(source, random, count, drawn):
        if unchanged >= len(rounds):
            yield rounds
        elif unchanged <= 0:
            yield rounds.changed()
        else:
            yield rounds.take(np.arange(unchanged))
            yield rounds.take(np.arange(unchanged, len(rounds))).changed()
        unchanged -= len(rounds)


def _chunks(source: Source, random: Random, count: int, drawn: bool) -> Iterator[Rounds]:
    if (
        isinstance(source, SyntheticProblem) and source.kind in LABEL_NOISE
    ):  # A million rounds are never held whole.
        names = [str(topic + 1) for topic in range(TOPICS)]
        for documents, labels, topics in topic_stream(count, LABEL_NOISE[source.kind], random, random):
            environment = Environment(Features(len(labels), {}), names, labels)
            yield Rounds(replace(documents, width=WORDS), environment, topics)
        return
    whole = source.environment(random)
    encoder = fit_encoder(whole.features, "hashed" if whole.action_features else "rows")
    if whole.generated:
        order = np.arange(count)
    else:
        order = random.randint(len(whole), size=count) if drawn else random.permutation(len(whole))[:count]
    for rows in np.array_split(order, 1 + count // _CHUNK):
        part = whole.take(rows)
        yield Rounds(encoder.encode(part.features), part, None if part.means is None else part.labels)
