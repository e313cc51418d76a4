"""Prior variances from the data, by MacKay's evidence updates, for each pair of groups of features.

A pair's variance is pulled toward that of its class, such as all products of a context's feature and an id.
So a column that says nothing shrinks away, and one that is barely seen is treated as the others are.
"""

import numpy as np

from otree_cli.algorithms.thompson.tail import DETERMINED, WEIGHT_SQUARES
from otree_cli.algorithms.thompson.vocabulary import BEND, BIAS, GROUPS, ID, RESIDUAL, Vocabulary
from otree_cli.core.arrays import Floats, Ints

_STARTS = np.array([[1e4, 0.05, 0.07, 0.25, 0, 0], [1e4, 0.05, 0.07, 0.04, 0.05, 0.25]])
"""The variance that each class adds to a reward before any data, as a share of the noise's. The classes are
the action's bias, id and features, each times the context's bias and features. The second row is for actions
with features, which are expected to explain most of whom an action suits."""
_CLASS_PULL = 10.0
_PAIR_PULL = 0.25
"""The weights of the starting value and of the class's, as numbers of weights that the data determine."""
_MOST_VOTES = 10
_BEND_SHARE = 0.2
"""A bend starts with this share of a column's prior."""
_LEAST = 1e-5
_MOST = 1e3


def estimate_priors(
    priors: Floats, evidence: Floats, contexts: Vocabulary, actions: Vocabulary, events: float
) -> None:
    """Set the `priors` of the groups in use."""
    context_groups, context_scales = _scales(contexts, events)
    action_groups, action_scales = _scales(actions, events)
    pairs = (action_groups[:, None], context_groups)
    scales = action_scales[:, None] * context_scales
    squares = evidence[*pairs, WEIGHT_SQUARES] / scales
    counts = evidence[*pairs, DETERMINED]
    kinds = (action_groups != BIAS) * (1 + (action_groups != ID))
    classes = 2 * kinds[:, None] + (context_groups != BIAS)
    # A pair with many weights, such as those of users, must not speak for its whole class.
    votes = 1 / (1 + counts / _MOST_VOTES)
    starts = _STARTS[kinds.max() - 1]
    class_squares = np.bincount(classes.ravel(), (votes * squares).ravel(), len(starts))
    class_counts = np.bincount(classes.ravel(), (votes * counts).ravel(), len(starts))
    typical = (np.maximum(class_squares, 0) + _CLASS_PULL * starts) / (class_counts + _CLASS_PULL)
    variances = (np.maximum(squares, 0) + _PAIR_PULL * typical[classes]) / (counts + _PAIR_PULL)
    priors[pairs] = scales * variances.clip(_LEAST, _MOST)


def _scales(vocabulary: Vocabulary, events: float) -> tuple[Ints, Floats]:
    """The groups in use, and the variances at which their features add up to 1, in equal parts."""
    masses = vocabulary.tallies[:GROUPS] / events
    used = masses > 0
    used[vocabulary.slots[:, 1]] = used[ID] = True
    groups = used.nonzero()[0]
    is_feature = (groups != BIAS) & (groups != ID)
    sizes = np.bincount(vocabulary.slots[:, 1], minlength=GROUPS)[groups]
    parts = np.minimum(np.where(masses[groups] > 0, masses[groups], sizes), 1)
    parts[(groups == BEND) | (groups == RESIDUAL)] = 0
    scales = 1 / (np.maximum(masses[groups], 1) * max(1.0, parts @ is_feature))
    scales[groups == BEND] *= _BEND_SHARE
    return groups, np.where(is_feature, scales, 1)
