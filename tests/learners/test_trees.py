"""Each compiled piece against plain NumPy, or against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import xlogy
from sklearn.tree import DecisionTreeRegressor

from otree_cli.learners.engine.learner import Boosting
from otree_cli.learners.ensembles import Forest
from otree_cli.learners.pruned_tree import _CELL, PrunedTree, _best_cut, pessimistic_errors
from otree_cli.learners.reward_models import nearest_neighbours

seeds = st.integers(0, 10_000)


def draw(seed, rows=80):
    random = np.random.RandomState(seed)
    features = random.randint(-4, 5, (rows, 4)) * (random.random_sample((rows, 4)) < 0.7) * 1.0
    return features, features[:, 0] - features[:, 1] + random.normal(size=rows), np.arange(rows)


def leaf_of(trees, root, row):
    node = root
    while trees.feature[node] >= 0:
        node = trees.child[node] + (np.float32(row[trees.feature[node]]) > trees.threshold[node])
    return node


def entropy(labels):
    shares = np.array([labels.mean(), 1 - labels.mean()])
    return -len(labels) * sum(share * np.log2(share) for share in shares if share)


def plain_split(features, labels):
    """C4.5's choice of column, by brute force."""
    candidates = []
    least = max(2, 0.05 * len(labels))
    for column, values in enumerate(features.T):
        sides = [
            side
            for value in np.unique(values)
            if least <= (side := values <= value).sum() <= len(values) - least
        ]
        gains = [
            entropy(labels) - entropy(labels[side]) - entropy(labels[~side]) - np.log2(len(sides))
            for side in sides
        ]
        if gains and max(gains) > 0:
            candidates.append((max(gains), max(gains) / entropy(sides[np.argmax(gains)]), column))
    average = np.mean([gain for gain, _, _ in candidates])
    return max((ratio, -column) for gain, ratio, column in candidates if gain >= average - 1e-9)[1] * -1


@given(seeds)
def test_the_root_splits_by_gain_ratio_with_a_charge_for_the_threshold(seed):
    features, targets, rows = draw(seed)
    assert PrunedTree().classifier(features, rows, targets > 0, None, 0).feature[0] == plain_split(
        features, targets > 0
    )


@given(seeds, st.sampled_from([0.0, 0.05, 1.0]), st.sampled_from([1, 6]))
def test_passing_over_blocks_of_a_large_column_never_misses_the_best_cut(seed, signal, digits):
    random = np.random.RandomState(seed)
    column = (random.normal(size=6000).round(digits) * (random.random_sample(6000) < 0.7)).astype(np.float32)
    column.sort()
    weights = random.randint(1, 4, 6000)
    labels = signal * column + random.normal(size=6000) > 0.3
    stats = np.column_stack([weights, weights * labels]).astype(np.float32)
    whole = stats.sum(axis=0, dtype=float)
    rows = np.flatnonzero(column)

    def purity(weight, ones):
        return (xlogy(ones, ones) + xlogy(weight - ones, weight - ones) - xlogy(weight, weight)) / np.log(2)

    left = stats.cumsum(axis=0, dtype=float)[:-1][np.diff(column) > 0]
    left = left[(left[:, 0] >= 25) & (left[:, 0] <= whole[0] - 25)]
    gains = purity(*left.T) + purity(*(whole - left).T) - purity(*whole) - np.log2(len(left))
    cells = np.array([(0, column[row], row) for row in rows], _CELL)
    gain, _, weight = _best_cut(cells, stats, np.append(whole, 6000), np.zeros(0), True, 25.0)
    assert (gain, weight) == pytest.approx((gains.max(), left[gains.argmax(), 0]), abs=1e-6)


@given(seeds)
def test_a_regression_stump_is_scikit_learns(seed):
    features, targets, rows = draw(seed)
    theirs = DecisionTreeRegressor(max_depth=1, min_samples_leaf=2).fit(features, targets).predict(features)
    assert PrunedTree(max_depth=1).regressor(features, rows, targets, 0).score(
        features, rows
    ) == pytest.approx(theirs, abs=1e-5)


def test_pessimistic_errors_are_the_binomial_limits():
    assert pessimistic_errors(np.array([6.0, 1.0]), np.zeros(2), 0.25) == pytest.approx(
        [6 * (1 - 0.25 ** (1 / 6)), 0.75]
    )
    assert pessimistic_errors(np.array([100.0]), np.array([20.0]), 0.25) == pytest.approx(23.35, abs=0.01)


def test_pruning_keeps_the_signal_and_removes_the_noise():
    random = np.random.RandomState(0)
    features = random.normal(size=(2000, 3))
    rows = np.arange(2000)
    tree = PrunedTree().classifier(
        features, rows, (features[:, 1] > 0) != (random.random_sample(2000) < 0.1), None, 0
    )
    assert tree.feature.tolist() == [1, -1, -1]


@pytest.mark.parametrize("learner", [PrunedTree(), Forest(3), Boosting(5)], ids=repr)
@given(seeds)
def test_dense_and_sparse_features_give_the_same_model(learner, seed):
    features, targets, rows = draw(seed)
    weights = 0.5 + rows % 3
    dense, thin = (
        learner.classifier(x, rows, targets > 0, weights, 1).score(x, rows)
        for x in (features, sparse.csr_matrix(features))
    )
    assert dense == pytest.approx(thin)


@given(seeds, st.integers(1, 9))
def test_random_trees_hold_the_weighted_class_shares_of_their_leaves(seed, leaf):
    features, targets, rows = draw(seed)
    classes = np.digitize(targets, [-2, 2])
    weights = 1.0 + rows % 4
    forest = Forest(3, leaf).multiclass(features, rows, classes, 3, seed, weights)
    expected = np.zeros((80, 3))
    for root in forest.roots:
        leaves = np.array([leaf_of(forest, root, row) for row in features])
        for inside in (leaves == node for node in set(leaves)):
            assert inside.sum() >= leaf
            expected[inside] += np.bincount(classes[inside], weights[inside], 3) / weights[inside].sum() / 3
    assert forest.table(features, rows) == pytest.approx(expected, abs=1e-5)
    assert forest.is_sound(4)


def test_a_forest_finds_rare_words_in_a_wide_matrix():
    words = np.arange(400) % 40
    features = sparse.csr_matrix((np.ones(400), words * 1000, np.arange(401)), shape=(400, 50_000))
    scores = (
        Forest(5).classifier(features, np.arange(400), words < 20, None, 0).score(features, np.arange(400))
    )
    assert ((scores > 0) == (words < 20)).all()


def test_the_neighbour_search_agrees_with_sorting():
    points = np.random.RandomState(0).normal(size=(60, 3))
    nearest, _ = nearest_neighbours(np.ascontiguousarray(points.T, np.float32), points, skip_self=True)
    assert (nearest == np.argsort(((points[:, None] - points) ** 2).sum(axis=2), axis=1)[:, 1:6]).all()
