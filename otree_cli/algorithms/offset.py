"""`offset`: the Offset Tree, as in the paper."""

from otree_cli.algorithms.offline import WeightedReduction
from otree_cli.algorithms.offsets import check_offset, resolve_offset
from otree_cli.core.errors import check_choice
from otree_cli.core.log import Log
from otree_cli.core.model import Model
from otree_cli.core.seeds import Random, RandomState
from otree_cli.learners.named import LearnerSpec
from otree_cli.reductions.bracket import LEAF_ORDERS, balanced_tree, leaf_order
from otree_cli.reductions.offset import train_offset_tree


class OffsetTree(WeightedReduction):
    """A tournament of binary classifiers over the actions (Beygelzimer and Langford 2009).

    Args:
        estimator: the classifier at each node: "tree" (the default), "logistic", "forest", "boosting",
            a mapping of `name` and settings, or any scikit-learn estimator.
        offset: a number, "mean" (far better for rare rewards) or "learned".
        leaves: the order of the actions on the leaves: "sorted" by label, or "shuffled".
        weighting: "costing" resamples; "sample_weight" passes the weights to the classifier.
        samples: how many Costing samples vote at a node.

    >>> X = [[0], [0], [0], [0], [1], [1], [1], [1]]
    >>> OffsetTree().fit(X, list("abababab"), [1, 0, 1, 0, 0, 1, 0, 1]).predict([[0], [1]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        estimator: LearnerSpec = None,
        *,
        offset: float | str = 0.5,
        leaves: str = "sorted",
        weighting: str = "costing",
        samples: int = 10,
        random_state: RandomState = None,
    ) -> None:
        self.estimator = estimator
        self.offset = offset
        self.leaves = leaves
        self.weighting = weighting
        self.samples = samples
        self.random_state = random_state

    def check_settings(self) -> None:
        super().check_settings()
        check_offset(self.offset)
        check_choice("order of leaves", self.leaves, LEAF_ORDERS)

    def train(self, log: Log, random: Random) -> Model:
        tree = balanced_tree(leaf_order(self.leaves, log.action_count, random))
        return train_offset_tree(
            log, tree, self._trainer(log, random), resolve_offset(self.offset, log, random)
        )
