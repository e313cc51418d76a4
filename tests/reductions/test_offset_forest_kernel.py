import numpy as np
import pytest

from otree_cli.core.log import ActionSet, Log
from otree_cli.core.seeds import Random
from otree_cli.learners.ensembles import Forest
from otree_cli.reductions.bracket import balanced_tree
from otree_cli.reductions.forest import RandomOffsetTrees
from otree_cli.reductions.offset import train_offset_tree
from otree_cli.reductions.weighting import with_sample_weights


@pytest.mark.parametrize(("rows", "actions", "leaf"), [(400, 7, 1), (400, 2, 5), (6, 9, 1), (5, 1, 1)])
@pytest.mark.parametrize("limited", [False, True])
def test_the_kernel_grows_the_tree_that_the_reduction_does(rows, actions, leaf, limited):
    random = Random(0)
    rewards = random.choice([0, 0.5, 0.8, 1], rows)
    chances = random.uniform(0.1, 1, rows)
    logged = random.randint(actions, size=rows)
    allowed = (random.random_sample((rows, actions)) < 0.5) | (logged[:, None] == np.arange(actions))
    log = Log(
        random.normal(size=(rows, 3)),
        logged,
        rewards,
        chances,
        ActionSet(actions, allowed if limited else None),
    )
    tree = balanced_tree(random.permutation(actions).tolist())
    node = Forest(1, leaf)
    plain = train_offset_tree(log, tree, with_sample_weights(node, log.features, Random(1)), 0.5)
    compiled = RandomOffsetTrees(log, node, 0.5).train(tree, Random(1))
    contexts = (random.normal(size=(200, 3)), np.arange(200))
    for one, other in zip(plain.classifiers, compiled.classifiers, strict=True):
        assert one.score(*contexts) == pytest.approx(other.score(*contexts))
    assert np.array_equal(plain.decide(log.features, log.offered), compiled.decide(log.features, log.offered))
