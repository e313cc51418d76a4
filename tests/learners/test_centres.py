import numpy as np
import pytest

from otree_cli.core.seeds import Random
from otree_cli.learners.centres import scattered_centres


@pytest.mark.parametrize(("count", "most", "expected"), [(0, 9, 0), (3, 9, 3), (12, 20, 12), (90, 20, 20)])
def test_scattered_centres_are_as_many_as_allowed_and_none_is_a_point(count, most, expected):
    points = Random(0).normal(size=(count, 5))
    found = scattered_centres(points, most, Random(1))
    assert found.shape == (expected, 5)
    assert (np.linalg.norm(found[:, None] - points, axis=2) > 0.05).all()


def test_scattered_centres_span_the_directions_that_centres_lose():
    points = Random(0).normal(size=(12, 8))
    found = scattered_centres(points, 100, Random(1))
    assert np.linalg.matrix_rank(found - found.mean(axis=0)) == 8
