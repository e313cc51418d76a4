"""Problems whose every reward is known to the simulator, and never to a learner."""

from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import ActionFeatures, Floats, Ints
from otree_cli.core.log import ActionSet
from otree_cli.core.seeds import Random
from otree_cli.features.selection import Features
from otree_cli.simulation.dataset import Dataset


@dataclass(frozen=True)
class Environment:
    """Contexts, and what each action pays: 1 for a row's label, or else the `means` given.

    Where there are `means`, of shape (rows, actions), the labels are the optimal policy.
    """

    features: Features
    action_names: list[str]
    labels: Ints
    means: Floats | None = None
    action_features: ActionFeatures | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def action_count(self) -> int:
        return len(self.action_names)

    @property
    def offered(self) -> ActionSet:
        return ActionSet(self.action_count, None, self.action_features)

    @classmethod
    def of(cls, dataset: Dataset) -> "Environment":
        return cls(dataset.features, dataset.labels.names, dataset.labels.codes)

    def take(self, rows: Ints) -> "Environment":
        means = None if self.means is None else self.means[rows]
        return Environment(
            self.features[rows], self.action_names, self.labels[rows], means, self.offered[rows].features
        )

    def pays(self, actions: Ints) -> Floats:
        """The expected reward of one action for each row."""
        if self.means is None:
            return np.asarray(actions == self.labels, np.float64)
        return self.means[np.arange(len(self)), actions]


def synthetic_environment(
    rows: int, random: Random, *, curved: bool, problem: Random | None = None
) -> Environment:
    """Five actions and 20 features, of which 8 matter.

    As in real logs, much of what the features predict is the same for every action, and no help in
    choosing one. `curved` makes each action's own part of steps, products and waves. The
    rewards' coefficients come from `problem` if it is given, and the rows from `random`.
    """
    problem = problem or random
    weights = problem.normal(size=(8, 5))
    shared = problem.normal(size=(8, 1))
    levels = problem.normal(size=5)
    contexts = random.normal(size=(rows, 20))
    terms = contexts[:, :8]
    if curved:
        a, b, c, d, e, f, g, h = terms.T
        bends = [np.sign(a), np.sign(b - 0.5), c * d, np.sign(e) * np.sign(a), 1.4 * np.sin(2 * f)]
        terms = np.column_stack([*bends, 1.7 * (np.abs(g) - 0.8), h, np.sign(c)])
    means = 1 / (1 + np.exp(0.5 - 0.3 * terms @ weights - 0.3 * contexts[:, :8] @ shared - 0.2 * levels))
    return Environment(Features.of_matrix(contexts), list("12345"), means.argmax(axis=1), means)
