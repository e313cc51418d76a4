"""The shape of a tournament among actions, and how a row finds its winner."""

from collections.abc import Sequence

import numpy as np

from otree_cli.core.arrays import Bools
from otree_cli.core.seeds import Random
from otree_cli.learners.scorers import Scorer
from otree_cli.reductions.trained import TrainedBracket

LEAF_ORDERS = ("sorted", "shuffled")


class Bracket:
    """Matches between slots, in an order in which they can be played.

    Slot `a` below `action_count` holds action `a`. After those come two slots a match: its winner's,
    then its loser's. `champion` is the slot whose occupant wins the whole bracket.
    """

    def __init__(self, action_count: int) -> None:
        self.action_count = action_count
        self.matches: list[tuple[int, int]] = []
        self.champion = 0

    def add_match(self, left: int, right: int) -> int:
        """Returns the slot of the match's winner. The loser's is the next."""
        self.matches.append((left, right))
        return self.winner(len(self.matches) - 1)

    def winner(self, match: int) -> int:
        return self.action_count + 2 * match

    def contested(self, allowed: Bools | None) -> list[Bools | None]:
        """For each match, the rows on which an allowed action reaches both sides. On others it is a bye."""
        if allowed is None:
            return [None] * len(self.matches)
        reached = list(allowed.T)
        for left, right in self.matches:
            reached += [reached[left] | reached[right], reached[left] & reached[right]]
        return list(reached[self.action_count + 1 :: 2])

    def with_classifiers(self, classifiers: Sequence[Scorer]) -> TrainedBracket:
        matches = np.array(self.matches, np.int64).reshape(-1, 2)
        return TrainedBracket(self.action_count, matches, self.champion, tuple(classifiers))


def leaf_order(name: str, action_count: int, random: Random) -> list[int]:
    """The actions, in the order of their labels or in a random one."""
    return list(map(int, random.permutation(action_count) if name == "shuffled" else range(action_count)))


def balanced_tree(leaves: Sequence[int]) -> Bracket:
    """A complete binary tree, numbered as a heap, with these actions on its leaves."""
    bracket = Bracket(len(leaves))
    inner = len(leaves) - 1

    def subtree(node: int) -> int:
        if node >= inner:
            return leaves[node - inner]
        return bracket.add_match(subtree(2 * node + 1), subtree(2 * node + 2))

    bracket.champion = subtree(0)
    return bracket
