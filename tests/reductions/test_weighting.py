import numpy as np
import pytest

from otree_cli.learners.scorers import Constant
from otree_cli.reductions.weighting import (
    Costing,
    WeightedExamples,
    with_costing,
    with_sample_weights,
)


class Spy:
    def __init__(self):
        self.calls = []

    def classifier(self, features, rows, labels, weights, seed):
        self.calls.append((rows, weights))
        return Constant(1)


def test_costing_keeps_examples_in_proportion_to_their_weights():
    samples = Costing(4000, np.random.RandomState(0)).samples(np.array([0, 0.5, 1, 2, 4]))
    assert np.bincount(np.concatenate(samples)) / 4000 == pytest.approx([0, 0.125, 0.25, 0.5, 1], abs=0.02)


@pytest.mark.parametrize(("weights", "fits"), [([3.0] * 60, 1), ([1.0, 2.0, 3.0] * 20, 7)])
def test_costing_fits_unweighted_and_only_once_for_equal_weights(weights, fits):
    spy = Spy()
    with_costing(spy, None, Costing(7, np.random.RandomState(0)))(
        np.arange(60), WeightedExamples(np.arange(60) < 30, np.array(weights))
    )
    assert [weights for _, weights in spy.calls] == [None] * fits


def test_sample_weights_have_mean_one():
    spy = Spy()
    examples = WeightedExamples(np.array([True, False, True]), np.array([10.0, 30.0, 0.0]))
    with_sample_weights(spy, None, np.random.RandomState(0))(np.arange(3), examples)
    assert spy.calls[0][1].tolist() == [0.5, 1.5]


@pytest.mark.parametrize(("weights", "value"), [([0.0, 0.0], -1), ([1.0, 0.0], 1)])
def test_a_node_with_no_weight_or_one_label_is_a_constant(weights, value):
    examples = WeightedExamples(np.array([True, False]), np.array(weights))
    assert with_costing(None, None, Costing(3, np.random.RandomState(0)))(np.arange(2), examples) == Constant(
        value
    )
