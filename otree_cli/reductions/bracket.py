"""The shape of a tournament among actions, and how a row finds the winner of one, or of a vote of several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix
from otree_cli.core.log import ActionSet
from otree_cli.core.policy import Policy
from otree_cli.core.seeds import Random
from otree_cli.learners.scorers import Scorer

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

    def with_classifiers(self, classifiers: Sequence[Scorer]) -> "TrainedBracket":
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


@dataclass(frozen=True)
class TrainedBracket(Policy):
    """A bracket with a classifier at each match, which scores above 0 where the right side wins."""

    action_count: int
    matches: Ints
    champion: int
    classifiers: tuple[Scorer, ...]

    def decide(self, features: Matrix, offered: ActionSet) -> Ints:
        """Each row's champion; or -1, where a bracket of only some actions has none that the row allows."""
        chosen = self.occupants(self.champion, features, np.arange(features.shape[0]))
        if not offered.mask.all():
            allowed = np.broadcast_to(offered.mask, (len(chosen), self.action_count))
            barred = np.flatnonzero(~allowed[np.arange(len(chosen)), chosen])
            chosen[barred] = self._play_with_byes(features, barred, allowed[barred])
        return chosen

    def _play_with_byes(self, features: Matrix, rows: Ints, allowed: Bools) -> Ints:
        """Play every match from the leaves up. A slot holds -1 where no allowed action reaches it."""
        slots = list(np.where(allowed, np.arange(self.action_count), -1).T)
        for (left, right), classifier in zip(self.matches.tolist(), self.classifiers, strict=True):
            right_wins = slots[left] < 0
            played = (slots[left] >= 0) & (slots[right] >= 0)
            right_wins[played] = classifier.score(features, rows[played]) > 0
            slots += list(np.where(right_wins, [slots[right], slots[left]], [slots[left], slots[right]]))
        return np.asarray(slots[self.champion])

    def is_sound(self, columns: int) -> bool:
        """Whether every match draws on earlier slots, so that a walk down ends, for a bracket from a file."""
        winner_slots = self.action_count + 2 * np.arange(len(self.matches))[:, None]
        ordered = ((self.matches >= 0) & (self.matches < winner_slots)).all()
        slots = self.action_count + self.matches.size
        return bool(ordered and 0 <= self.champion < slots and len(self.classifiers) * 2 == self.matches.size)

    def occupants(self, slot: int, features: Matrix, rows: Ints) -> Ints:
        """The action that reaches a slot, for each row. Only the matches on a row's way down are played."""
        actions = np.empty(len(rows), np.intp)
        waiting = {slot: [np.arange(len(rows))]}
        while waiting:
            slot = max(waiting)
            parts = waiting.pop(slot)
            here = parts[0] if len(parts) == 1 else np.concatenate(parts)
            if slot < self.action_count:
                actions[here] = slot
                continue
            match, wants_loser = divmod(slot - self.action_count, 2)
            right = self.classifiers[match].score(features, rows.take(here)) > 0
            sides = (here.compress(~right), here.compress(right))
            for source, part in zip(
                self.matches[match].tolist(), sides[:: -1 if wants_loser else 1], strict=True
            ):
                if len(part):
                    waiting.setdefault(source, []).append(part)
        return actions


@dataclass(frozen=True)
class Vote(Policy):
    """Models with one vote each."""

    action_count: int
    members: tuple[Policy, ...]

    def table(self, features: Matrix, rows: Ints) -> Floats:
        return self._shares(features[rows], ActionSet(self.action_count))

    def decide(self, features: Matrix, offered: ActionSet) -> Ints:
        return offered.best(self._shares(features, offered))

    def _shares(self, features: Matrix, offered: ActionSet) -> Floats:
        """Each action's share of the votes. A tie goes to the choice of the earlier members."""
        shares = np.zeros((features.shape[0], self.action_count + 1))  # The last column takes the -1s.
        for number, member in enumerate(self.members):
            vote = (1 + 1e-6 / (1 + number)) / len(self.members)
            shares[np.arange(len(shares)), member.decide(features, offered)] += vote
        return shares[:, :-1]
