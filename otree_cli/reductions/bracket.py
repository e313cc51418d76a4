"""The shape of a tournament among actions, and how a row finds its winner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from otree_cli.arrays import Floats, Ints, Matrix
from otree_cli.learners.scorers import Scorer


class Decider(Protocol):
    def decide(self, features: Matrix) -> Ints:
        """An action's number for each row."""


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

    def judged_by(self, classifiers: Sequence[Scorer]) -> "JudgedBracket":
        matches = np.array(self.matches, np.int64).reshape(-1, 2)
        return JudgedBracket(self.action_count, matches, self.champion, tuple(classifiers))


def balanced_tree(leaves: Sequence[int]) -> Bracket:
    """A complete binary tree, numbered as a heap, with these actions on its leaves."""
    bracket, inner = Bracket(len(leaves)), len(leaves) - 1

    def subtree(node: int) -> int:
        if node >= inner:
            return leaves[node - inner]
        return bracket.add_match(subtree(2 * node + 1), subtree(2 * node + 2))

    bracket.champion = subtree(0)
    return bracket


@dataclass(frozen=True)
class JudgedBracket:
    """A bracket with a classifier at each match, which scores above 0 where the right side wins."""

    action_count: int
    matches: Ints
    champion: int
    classifiers: tuple[Scorer, ...]

    def decide(self, features: Matrix) -> Ints:
        return self.occupants(self.champion, features, np.arange(features.shape[0]))

    def is_sound(self, columns: int) -> bool:
        """Whether every match draws on earlier slots, so that a walk down ends, for a bracket from a file."""
        own = self.action_count + 2 * np.arange(len(self.matches))[:, None]
        ordered = ((self.matches >= 0) & (self.matches < own)).all()
        return bool(
            ordered
            and 0
            <= self.champion
            < self.action_count + 2 * len(self.classifiers)
            == self.action_count + self.matches.size
        )

    def occupants(self, slot: int, features: Matrix, rows: Ints) -> Ints:
        """The action that reaches a slot, for each row. Only the matches on a row's way down are judged."""
        actions = np.empty(len(rows), np.intp)
        waiting = {slot: [np.arange(len(rows))]}
        while waiting:
            slot = max(waiting)
            here = np.concatenate(waiting.pop(slot))
            if slot < self.action_count:
                actions[here] = slot
                continue
            match, wants_loser = divmod(slot - self.action_count, 2)
            right = (self.classifiers[match].score(features, rows[here]) > 0) != wants_loser
            for source, part in zip(self.matches[match].tolist(), (here[~right], here[right]), strict=True):
                if len(part):
                    waiting.setdefault(source, []).append(part)
        return actions


@dataclass(frozen=True)
class Vote:
    """Deciders with one vote each."""

    action_count: int
    members: tuple[Decider, ...]

    def table(self, features: Matrix, rows: Ints) -> Floats:
        """Each action's share of the votes. A tie goes to the choice of the earlier members."""
        shares, part = np.zeros((len(rows), self.action_count)), features[rows]
        for number, member in enumerate(self.members):
            shares[np.arange(len(rows)), member.decide(part)] += (1 + 1e-6 / (1 + number)) / len(self.members)
        return shares

    def decide(self, features: Matrix) -> Ints:
        return np.asarray(self.table(features, np.arange(features.shape[0])).argmax(axis=1))


def decide_in_blocks(decider: Decider, features: Matrix, action_count: int) -> Ints:
    """Decide a few thousand rows at a time, so that no table of rows by actions grows large."""
    size = max(256, min(20_000, 2**22 // action_count))
    blocks = [decider.decide(features[start : start + size]) for start in range(0, features.shape[0], size)]
    return np.concatenate(blocks) if blocks else np.zeros(0, np.intp)
