"""The three regret bounds on finite problems, as exact sums of what the product's own reductions emit."""

import math
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Bools, Floats, Ints
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.seeds import Random
from otree_cli.learners.scorers import Linear, Scorer
from otree_cli.reductions.bracket import Bracket, balanced_tree
from otree_cli.reductions.offset import train_offset_tree
from otree_cli.reductions.tournament import tournament, train_importance_weighted
from otree_cli.reductions.weighting import WeightedExamples

TOLERANCE = 1e-9


@dataclass(frozen=True)
class FiniteProblem:
    """A few contexts. `rewards` and their `probabilities` have the shape (contexts, actions, outcomes).

    A context's features are its one-hot code. `logging` holds each context's action probabilities.
    """

    weights: Floats
    rewards: Floats
    probabilities: Floats
    logging: Floats

    @property
    def means(self) -> Floats:
        return np.asarray((self.rewards * self.probabilities).sum(axis=2))

    @property
    def contexts(self) -> Floats:
        return np.eye(len(self.weights))

    @property
    def action_count(self) -> int:
        return int(self.rewards.shape[1])

    @classmethod
    def certain(cls, rewards: Floats) -> "FiniteProblem":
        """One context, in which each action always pays the same, under uniform logging."""
        outcomes = np.asarray(rewards, np.float64).reshape(1, -1, 1)
        return cls(np.ones(1), outcomes, np.ones_like(outcomes), np.full((1, len(rewards)), 1 / len(rewards)))

    @classmethod
    def draw(cls, action_count: int, contexts: int, random: Random) -> "FiniteProblem":
        """A random problem under uneven logging, with rewards that are certain, one-hot, binary or any."""
        shape = (contexts, action_count, 2)
        kind = random.randint(4)
        rewards = random.random_sample(shape)
        first = random.random_sample(shape[:2])
        if kind == 0:
            first[:] = 1
        elif kind < 3:
            rewards[:] = (1, 0)
            if kind == 1:
                first = np.eye(action_count)[random.randint(action_count, size=contexts)]
        weights = 0.2 + random.random_sample(contexts)
        logging = 0.5 + random.random_sample(shape[:2])
        probabilities = np.stack([first, 1 - first], axis=2)
        logging /= logging.sum(axis=1, keepdims=True)
        return cls(weights / weights.sum(), rewards, probabilities, logging)

    def regret(self, choices: Ints) -> float:
        """The regret of the policy that plays `choices[x]` in context x."""
        means = self.means
        return float(self.weights @ (means.max(axis=1) - means[np.arange(len(choices)), choices]))

    def every_row(self) -> tuple[Log, Ints, Floats]:
        """A log with each possible row once, and each row's context and probability."""
        context, action, outcome = np.indices(self.rewards.shape).reshape(3, -1)
        propensities = self.logging[context, action]
        offered = ActionSet(self.action_count)
        log = Log(self.contexts[context], action, self.rewards.ravel(), propensities, offered)
        masses = self.weights[context] * propensities * self.probabilities[context, action, outcome]
        return log, context, masses

    def sample(self, rows: int, random: Random) -> Log:
        log, _, masses = self.every_row()
        return log.take(random.choice(len(masses), rows, p=masses / masses.sum()))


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


class _ScriptedLearner:
    """Stands in for a base learner: answers from a script, and adds up the examples that it is handed."""

    def __init__(self, problem: FiniteProblem, script: Bools) -> None:
        self.log, self._contexts, self._masses = problem.every_row()
        self._answers = iter(script)
        self._count = len(problem.weights)
        self._lost = 0.0
        self._total = 0.0

    def __call__(self, rows: Ints, examples: WeightedExamples) -> Scorer:
        contexts = self._contexts[rows]
        masses = self._masses[rows] * examples.weights
        right = np.bincount(contexts, masses * examples.labels, self._count)
        left = np.bincount(contexts, masses * ~examples.labels, self._count)
        answer = next(self._answers)
        self._lost += float((np.where(answer, left, right) - np.minimum(left, right)).sum())
        self._total += float(masses.sum())
        return Linear(np.where(answer, 1.0, -1.0), 0.0)

    @property
    def regret(self) -> float:
        return self._lost / self._total if self._total else 0.0


def offset_tree_regrets(problem: FiniteProblem, script: Bools, offset: float = 0.5) -> Regrets:
    """The Offset Tree's regrets, where `script[node, x]` is whether a node picks its right side at x."""
    count = problem.action_count
    learner = _ScriptedLearner(problem, script)
    tree = balanced_tree(range(count))
    model = train_offset_tree(learner.log, tree, learner, offset)
    policy = model.decide(problem.contexts, learner.log.offered)
    masses = (np.abs(problem.rewards - offset) * problem.probabilities).sum(axis=2)
    formula = _closed_form_regret(problem, tree, [1] * (count - 1), script, masses)
    bound = 2 * max(offset, 1 - offset) * (count - 1) * learner.regret
    return Regrets(problem.regret(policy), learner.regret, formula, bound)


def weighting_regrets(problem: FiniteProblem, script: Bools, eliminations: int) -> Regrets:
    count = problem.action_count
    learner = _ScriptedLearner(problem, script)
    model = train_importance_weighted(learner.log, eliminations, learner)
    policy = model.decide(problem.contexts, learner.log.offered)
    bracket, importances = tournament(count, eliminations)
    formula = _closed_form_regret(problem, bracket, importances, script, problem.means)
    return Regrets(problem.regret(policy), learner.regret, formula, 4 * count * learner.regret)


def argmax_regrets(problem: FiniteProblem, predictions: Floats) -> Regrets:
    """Argmax regression's regrets. The base regret is the excess squared error under uniform actions."""

    def squared_error(table: Floats) -> float:
        errors = ((table[:, :, None] - problem.rewards) ** 2 * problem.probabilities).sum(axis=2)
        return float(problem.weights @ errors.mean(axis=1))

    base = max(0.0, squared_error(predictions) - squared_error(problem.means))
    formula = float(problem.weights @ ((predictions - problem.means) ** 2).mean(axis=1))
    bound = math.sqrt(2 * problem.action_count * formula)
    return Regrets(problem.regret(predictions.argmax(axis=1)), base, formula, bound)


def _closed_form_regret(
    problem: FiniteProblem, bracket: Bracket, importances: list[int], script: Bools, masses: Floats
) -> float:
    """The binary regret in theory: the reward gaps of wrongly decided matches / all matches' weights."""
    means = problem.means
    contexts = np.arange(len(problem.weights))
    slots = [np.full(len(contexts), action) for action in range(problem.action_count)]
    lost = 0.0
    total = 0.0
    for (left, right), importance, answer in zip(bracket.matches, importances, script, strict=True):
        winner = np.where(answer, slots[right], slots[left])
        loser = np.where(answer, slots[left], slots[right])
        slots += [winner, loser]
        weights = importance * problem.weights * (winner != loser)
        lost += weights @ np.maximum(means[contexts, loser] - means[contexts, winner], 0)
        total += weights @ (masses[contexts, winner] + masses[contexts, loser])
    return float(lost / total) if total else 0.0
