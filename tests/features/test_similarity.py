import numpy as np
import pytest

from otree_cli.features.similarity import ActionSimilarity
from otree_cli.io.nested import present_cells


def weights(known, new, counts=None):
    """The new action's weight on each known one."""
    similarity = ActionSimilarity.of(
        [present_cells([cells]) for cells in known], counts or [1000] * len(known)
    )
    spread = np.zeros(len(known))
    spread[similarity.blended] = similarity.weights(present_cells([new]))
    assert spread.sum() == pytest.approx(1)
    return spread


@pytest.mark.parametrize(
    ("known", "new"),
    [
        (["Sport", "art", "money"], "sport "),
        ([True, False, False], True),
        ([1e-6, 5e-6, 6e-6], 2e-6),
        ([[1, 0, 0], [0, 1, 0], [0, 0, 1]], [0.9, 0.1, 0.2]),
        ([["a", "b"], ["c", "d"], ["e"]], ["x", "y", "a"]),
    ],
)
def test_the_most_similar_action_weighs_most(known, new):
    first, *others = weights([{"feature": value} for value in known], {"feature": new})
    assert first > max(others) + 0.1


def test_a_tuple_of_words_in_one_cell_is_a_set():
    similarity = ActionSimilarity.of([{"tags": ("a", "b")}, {"tags": ("c",)}], [100, 100])
    assert similarity.weights({"tags": ("b", "a")}) == pytest.approx(
        similarity.weights({"tags.0": "a", "tags.1": "b"})
    )
    assert similarity.weights({"tags": ("b",)})[0] > 0.6


def test_an_action_with_nothing_in_common_gets_the_mean_of_those_with_features():
    known = [{"topic": "a", "size": 1, "same": 0.1}, {"topic": "b", "size": 9, "same": 0.1}, {}]
    assert weights(known, {"topic": "c", "same": 5, "colour": "red"}) == pytest.approx([0.5, 0.5, 0])


def test_an_action_weighs_by_how_often_it_was_logged():
    often, seldom, never = weights([{"topic": "a"}] * 3, {"topic": "a"}, [1000, 5, 0])
    assert often > 10 * seldom > never == 0
    assert ActionSimilarity.of([{"topic": "a"}, {}], [0, 10]) is None


def test_a_number_is_held_within_the_logged_range():
    known = [{"size": 1}, {"size": 2}]
    assert weights(known, {"size": 1e9}) == pytest.approx(weights(known, {"size": 2}))


def test_a_long_vector_counts_as_one_feature():
    short, long = ([{"topic": "a", "vector": [1] * n}, {"topic": "b", "vector": [0] * n}] for n in (1, 200))
    assert weights(long, long[1] | {"topic": "a"}) == pytest.approx(weights(short, short[1] | {"topic": "a"}))
