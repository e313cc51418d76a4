"""Many offset trees, each with its own bracket, that vote."""

from dataclasses import replace

import numpy as np

from otree_cli.core.arrays import Floats, is_dense
from otree_cli.core.log import Log
from otree_cli.core.seeds import Random
from otree_cli.learners.ensembles import Forest
from otree_cli.models.brackets import Vote
from otree_cli.reductions.bracket import balanced_tree
from otree_cli.reductions.forest_kernel import train_random_offset_tree
from otree_cli.reductions.offset import train_offset_tree
from otree_cli.reductions.weighting import with_sample_weights

_ROWS_A_TREE = 200_000


def grow_offset_forest(log: Log, count: int, offset: float | Floats, node: Forest, random: Random) -> Vote:
    """In a large log each tree takes a random part, of a fifth or more, which keeps the cost linear."""
    share = max(0.2, min(1.0, _ROWS_A_TREE / len(log)))
    node = replace(node, min_samples_leaf=max(1, round(node.min_samples_leaf * share)))
    members = []
    for _ in range(count):
        part = log
        level = offset
        if share < 1:
            rows = np.flatnonzero(random.random_sample(len(log)) < share)
            part = log.take(rows)
            level = offset[rows] if isinstance(offset, np.ndarray) else offset
        tree = balanced_tree(random.permutation(log.action_count).tolist())
        if is_dense(part.features) and not isinstance(level, np.ndarray):
            members.append(train_random_offset_tree(part, tree, node, level, random))
        else:
            train = with_sample_weights(node, part.features, random)
            members.append(train_offset_tree(part, tree, train, level))
    return Vote(log.action_count, tuple(members))
