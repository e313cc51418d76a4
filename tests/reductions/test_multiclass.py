import numpy as np
import pytest

import otree_cli
from otree_cli import ImportanceWeighting, OffsetTree
from otree_cli.core.log import ActionSet, Log
from otree_cli.learners.scorers import Constant
from otree_cli.reductions.tournament import train_all_pairs, train_one_against_all

LOG = Log(
    np.zeros((4, 1)),
    np.array([0, 1, 2, 2]),
    np.array([1, 0.5, 1, 0]),
    np.array([0.5, 0.5, 0.25, 1]),
    ActionSet(3),
)


def scripted(scores, seen):
    def train(rows, examples):
        seen.append((rows.tolist(), examples.labels.tolist(), examples.weights.tolist()))
        return Constant(scores[len(seen) - 1])

    return train


def test_each_pair_sees_its_own_rewarded_rows_and_the_most_wins_decide():
    seen = []
    model = train_all_pairs(LOG, scripted([1, -1, -1], seen))
    assert seen == [([0, 1], [0, 1], [2, 1]), ([0, 2], [0, 1], [2, 4]), ([1, 2], [0, 1], [1, 4])]
    assert model.decide(LOG.features, LOG.offered).tolist() == [1] * 4


def test_each_action_meets_all_rewarded_rows_and_the_most_confident_decides():
    seen = []
    model = train_one_against_all(LOG, scripted([-1, -0.8, -0.3], seen))
    assert seen == [([0, 1, 2], labels, [2, 1, 4]) for labels in np.eye(3).tolist()]
    assert model.decide(LOG.features, LOG.offered).tolist() == [2] * 4


@pytest.mark.parametrize(
    "settings", [{"reduction": "all-pairs"}, {"reduction": "one-against-all"}, {"leaves": "shuffled"}]
)
def test_each_route_learns_and_goes_in_a_policy_file(settings, log):
    otree_cli.fit(log, algo="iw", settings=settings)[0].save("policy")
    assert (
        otree_cli.load_policy("policy").predict(log) == np.where(log.age < 45, "mail", "None")
    ).mean() > 0.8
    assert ImportanceWeighting(**settings).fit([[0], [1]], ["a", "a"], [0, 1]).predict([[0]]).tolist() == [
        "a"
    ]


@pytest.mark.parametrize("kind", [OffsetTree, ImportanceWeighting])
def test_shuffled_leaves_change_who_wins_a_tie(kind):
    def winners(leaves):
        policies = (kind(leaves=leaves, random_state=seed) for seed in range(12))
        return {p.fit(np.zeros((4, 1)), range(4), np.ones(4)).predict([[0]])[0] for p in policies}

    assert len(winners("sorted")) == 1 < len(winners("shuffled"))
