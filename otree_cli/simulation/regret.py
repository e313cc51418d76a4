"""The three regret bounds, computed exactly from what the product's own reductions emit."""

import math
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints, Matrix
from otree_cli.models.scorers import Linear, Scorer
from otree_cli.reductions.bracket import Bracket, balanced_tree
from otree_cli.reductions.offset import train_offset_tree
from otree_cli.reductions.tournament import tournament, train_importance_weighted
from otree_cli.reductions.weighting import WeightedExamples
from otree_cli.simulation.finite import FiniteProblem

TOLERANCE = 1e-9


@dataclass(frozen=True)
class Regrets:
    """`base` is the base learner's regret as measured, and `formula` is what theory says that it is."""

    policy: float
    base: float
    formula: float
    bound: float

    @property
    def ratio(self) -> float:
        if self.policy < TOLERANCE:
            return 0.0
        return self.policy / self.bound if self.bound > 0 else math.inf

    @property
    def holds(self) -> bool:
        return self.policy <= self.bound + TOLERANCE and abs(self.base - self.formula) <= TOLERANCE


class _Replay:
    """Stands in for a base learner: answers from a script, and adds up the examples that it is handed.

    With no script it answers as well as possible.
    """

    def __init__(self, problem: FiniteProblem, script: Bools | None) -> None:
        self.log, self._contexts, self._masses = problem.every_row()
        self._script = script
        self._count = len(problem.weights)
        self.answers: list[Bools] = []
        self._lost = self._total = 0.0

    def __call__(self, rows: Ints, examples: WeightedExamples) -> Scorer:
        contexts = self._contexts[rows]
        masses = self._masses[rows] * examples.weights
        right = np.bincount(contexts, masses * examples.labels, self._count)
        left = np.bincount(contexts, masses * ~examples.labels, self._count)
        answer = right > left if self._script is None else self._script[len(self.answers)]
        self.answers.append(answer)
        self._lost += float((np.where(answer, left, right) - np.minimum(left, right)).sum())
        self._total += float(masses.sum())
        return Linear(np.where(answer, 1.0, -1.0), 0.0)

    @property
    def regret(self) -> float:
        return self._lost / self._total if self._total else 0.0


def offset_regrets(problem: FiniteProblem, script: Bools | None, offset: float = 0.5) -> Regrets:
    """`script[node, x]` is whether that node picks its right side in context x."""
    count = problem.action_count
    replay = _Replay(problem, script)
    tree = balanced_tree(range(count))
    policy = train_offset_tree(replay.log, tree, replay, offset).decide(problem.contexts, replay.log.offered)
    masses = (np.abs(problem.rewards - offset) * problem.chances).sum(axis=2)
    formula = _formula(problem, tree, [1] * (count - 1), replay.answers, masses)
    bound = 2 * max(offset, 1 - offset) * (count - 1) * replay.regret
    return Regrets(problem.regret(policy), replay.regret, formula, bound)


def weighting_regrets(problem: FiniteProblem, script: Bools | None, eliminations: int) -> Regrets:
    count = problem.action_count
    replay = _Replay(problem, script)
    policy = train_importance_weighted(replay.log, eliminations, replay).decide(
        problem.contexts, replay.log.offered
    )
    bracket, importances = tournament(count, eliminations)
    formula = _formula(problem, bracket, importances, replay.answers, problem.means)
    return Regrets(problem.regret(policy), replay.regret, formula, 4 * count * replay.regret)


def argmax_regrets(problem: FiniteProblem, predictions: Floats) -> Regrets:
    """The base regret is the excess squared error under uniform actions."""

    def squared_error(table: Floats) -> float:
        errors = ((table[:, :, None] - problem.rewards) ** 2 * problem.chances).sum(axis=2)
        return float(problem.weights @ errors.mean(axis=1))

    base = max(0.0, squared_error(predictions) - squared_error(problem.means))
    formula = float(problem.weights @ ((predictions - problem.means) ** 2).mean(axis=1))
    bound = math.sqrt(2 * problem.action_count * formula)
    return Regrets(problem.regret(predictions.argmax(axis=1)), base, formula, bound)


def answers_of(classifiers: tuple[Scorer, ...], contexts: Matrix) -> Bools:
    """Trained classifiers as a script."""
    return np.array([classifier.score(contexts, np.arange(len(contexts))) > 0 for classifier in classifiers])


def _formula(
    problem: FiniteProblem, bracket: Bracket, importances: list[int], answers: list[Bools], masses: Floats
) -> float:
    """The gaps of the matches that the worse rival wins, over all rivals' masses. It sees no example."""
    means = problem.means
    contexts = np.arange(len(problem.weights))
    slots = [np.full(len(contexts), action) for action in range(problem.action_count)]
    lost = total = 0.0
    for (left, right), importance, answer in zip(bracket.matches, importances, answers, strict=True):
        winner = np.where(answer, slots[right], slots[left])
        loser = np.where(answer, slots[left], slots[right])
        slots += [winner, loser]
        weights = importance * problem.weights * (winner != loser)
        lost += weights @ np.maximum(means[contexts, loser] - means[contexts, winner], 0)
        total += weights @ (masses[contexts, winner] + masses[contexts, loser])
    return float(lost / total) if total else 0.0
