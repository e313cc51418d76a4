"""`offset`: the Offset Tree, as in the paper."""

from dataclasses import KW_ONLY, dataclass

from otree_cli.algorithms.base import Algorithm
from otree_cli.algorithms.shared.settings import check_offset, check_weighting, match_trainer, resolve_offset
from otree_cli.core.errors import check_choice
from otree_cli.core.log import Log
from otree_cli.core.policy import Policy
from otree_cli.core.seeds import Random
from otree_cli.learners.named import LearnerSpec
from otree_cli.reductions.bracket import LEAF_ORDERS, balanced_tree, leaf_order
from otree_cli.reductions.offset import train_offset_tree
from otree_cli.reductions.weighting import Costing


@dataclass(eq=False, repr=False)
class OffsetTree(Algorithm):
    """A tournament of binary classifiers over the actions (Beygelzimer and Langford 2009).

    Args:
        estimator: the classifier at each node: "tree" (the default), "logistic", "forest", "boosting",
            a mapping of `name` and settings, or any scikit-learn estimator.
        offset: a number, "mean" (far better for rare rewards) or "learned".
        leaves: the order of the actions on the leaves: "sorted" by label, or "shuffled".
        weighting: "costing" resamples; "sample_weight" passes the weights to the classifier.
        samples: how many Costing samples vote at a node.

    >>> from otree_cli import OffsetTree
    >>> X = [[0], [0], [0], [0], [1], [1], [1], [1]]
    >>> OffsetTree().fit(X, list("abababab"), [1, 0, 1, 0, 0, 1, 0, 1]).predict([[0], [1]]).tolist()
    ['a', 'b']
    """

    estimator: LearnerSpec = None
    _: KW_ONLY
    offset: float | str = 0.5
    leaves: str = "sorted"
    weighting: str = "costing"
    samples: int = 10

    def check_settings(self) -> None:
        check_weighting(self.estimator, self.weighting, self.samples)
        check_offset(self.offset)
        check_choice("order of leaves", self.leaves, LEAF_ORDERS)

    def train(self, log: Log, random: Random) -> Policy:
        tree = balanced_tree(leaf_order(self.leaves, log.action_count, random))
        costing = Costing(self.samples, random)
        train = match_trainer(self.estimator, self.weighting, costing, log)
        policy = train_offset_tree(log, tree, train, resolve_offset(self.offset, log, random))
        self.notices_ = costing.notices()
        return policy
