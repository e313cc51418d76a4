"""What a learner may see of a log."""

from dataclasses import dataclass, replace

import numpy as np

from otree_cli.arrays import Floats, Ints, Matrix, rows_by_group
from otree_cli.seeds import Random


@dataclass(frozen=True)
class Feedback:
    """Actions are numbered from 0 to `action_count - 1`."""

    features: Matrix
    actions: Ints
    rewards: Floats
    propensities: Floats
    action_count: int

    def __len__(self) -> int:
        return len(self.actions)

    def take(self, rows: Ints) -> "Feedback":
        return Feedback(
            self.features[rows],
            self.actions[rows],
            self.rewards[rows],
            self.propensities[rows],
            self.action_count,
        )

    def with_rewards(self, rewards: Floats) -> "Feedback":
        return replace(self, rewards=rewards)

    def rows_by_action(self) -> list[Ints]:
        return rows_by_group(self.actions, self.action_count)


def folds(groups: Ints, count: int, random: Random) -> list[tuple[Ints, Ints]]:
    """Pairs of (rows to train on, rows held out), with each group dealt evenly among the folds."""
    shuffled = random.permutation(len(groups))
    fold = np.empty(len(groups), np.intp)
    fold[shuffled[np.argsort(groups[shuffled], kind="stable")]] = np.arange(len(groups)) % count
    return [(np.flatnonzero(fold != n), np.flatnonzero(fold == n)) for n in range(min(count, len(groups)))]
