import math

import numpy as np
import pytest

from otree_cli.core.log import ActionSet, Log
from otree_cli.learners.scorers import Constant
from otree_cli.reductions.bracket import balanced_tree
from otree_cli.reductions.offset import offset_examples, train_offset_tree


def one_row_an_action(rewards):
    count = len(rewards)
    return Log(
        np.zeros((count, 1)),
        np.arange(count),
        np.array(rewards, float),
        np.full(count, 1 / count),
        ActionSet(count),
    )


def scripted(answers, seen):
    def train(rows, examples):
        seen.append((rows.tolist(), examples))
        return Constant(answers[len(seen) - 1])

    return train


@pytest.mark.parametrize(
    ("rewards", "offset", "second"),
    [((0.5, 1), 0.5, 1), ((0, 1), 0.5, 1), ((0.75, 1), 0.5, 2 / 3), ((0.75, 1), 0, 4 / 7)],
)
def test_worked_examples_induce_the_papers_distributions(rewards, offset, second):
    examples = offset_examples(np.array([False, True]), np.array(rewards), np.full(2, 0.5), offset)
    assert examples.weights[examples.labels].sum() / examples.weights.sum() == pytest.approx(second)


def test_a_failure_speaks_for_the_other_side_with_its_importance_weight():
    examples = offset_examples(np.array([False, True]), np.array([0.0, 0.25]), np.array([0.1, 0.5]), 0.5)
    assert examples.labels.tolist() == [True, False]
    assert examples.weights.tolist() == [5, 0.5]


@pytest.mark.parametrize(("answers", "at_root"), [((-1, -1), [0, 2]), ((1, -1), [1, 2]), ((1, 1), [1, 3])])
def test_only_rows_that_the_lower_nodes_agree_with_reach_the_root(answers, at_root):
    seen = []
    train_offset_tree(
        one_row_an_action([1, 0, 0.75, 0.75]), balanced_tree(range(4)), scripted([*answers, 1], seen), 0.5
    )
    assert [rows for rows, _ in seen] == [[0, 1], [2, 3], at_root]


def test_a_learned_offset_is_the_mean_over_the_two_contestants():
    seen = []
    modelled = np.tile([0.1, 0.3, 0.5, 0.9], (4, 1))
    train_offset_tree(
        one_row_an_action([1, 1, 0, 0]), balanced_tree(range(4)), scripted([1, -1, 1], seen), modelled
    )
    # Actions 1 and 2 meet, so the offset is 0.4.
    assert seen[2][1].weights == pytest.approx([0.6 * 4, 0.4 * 4])


@pytest.mark.parametrize("count", [1, 2, 3, 5, 8, 26, 100])
def test_a_row_meets_a_logarithmic_number_of_classifiers_and_every_action_can_win(count):
    calls = np.zeros(3000, int)
    batches = []

    class Coin:
        def score(self, features, rows):
            calls[rows] += 1
            batches.append(self)
            return np.random.RandomState(len(batches)).normal(size=len(rows))

    tree = balanced_tree(range(count))
    chosen = tree.with_classifiers([Coin() for _ in tree.matches]).decide(
        np.zeros((3000, 1)), ActionSet(tree.action_count)
    )
    assert len(tree.matches) == len(batches) == count - 1
    assert calls.max() == math.ceil(math.log2(count))
    assert set(chosen) == set(range(count))
