"""What every registered algorithm must do. A new one joins by its line in the registry."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import otree_cli
from otree_cli import InputError
from otree_cli.algorithms.registry import ALGORITHMS

PUBLIC = [name for name, entry in ALGORITHMS.items() if entry.load().__name__ in otree_cli.__all__]
offline = pytest.mark.parametrize("name", PUBLIC)
online = pytest.mark.parametrize("name", [name for name in PUBLIC if ALGORITHMS[name].can("online")])
# A perceptron has no bias and takes any reward above one half for a right answer, so it needs clean rewards.
PERCEPTRONS = ["banditron", "perceptron"]
noisy = pytest.mark.parametrize("name", [name for name in PUBLIC if name not in PERCEPTRONS])
NAMES = np.array(["007", "None", "mail"])


def make(name):
    return getattr(otree_cli, ALGORITHMS[name].load().__name__)(random_state=0)


def draw(rows=900, seed=0):
    """Uneven propensities, and rewards strictly between 0 and 1."""
    random = np.random.RandomState(seed)
    labels = random.randint(3, size=rows)
    features = np.eye(4)[labels] + 0.2 * random.normal(size=(rows, 4))
    actions = random.choice(3, rows, p=[0.6, 0.25, 0.15])
    rewards = 0.1 + 0.6 * (actions == labels) + 0.2 * random.random_sample(rows)
    return features, NAMES[actions], rewards, np.array([0.6, 0.25, 0.15])[actions], NAMES[labels]


@pytest.mark.parametrize("name", PUBLIC)
def test_it_is_public_and_follows_scikit_learn(name):
    policy = make(name)
    assert getattr(otree_cli, type(policy).__name__) is type(policy)
    assert clone(policy).get_params() == policy.get_params() == vars(policy)
    assert policy.set_params(random_state=3).random_state == 3
    with pytest.raises(ValueError, match="not fitted"):
        policy.predict(np.zeros((1, 4)))


@noisy
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_it_learns_from_a_log_in_the_users_labels(name, container):
    features, *feedback, _ = draw()
    contexts, *_, best = draw(seed=1)
    assert (make(name).fit(container(features), *feedback).predict(container(contexts)) == best).mean() > 0.9


@pytest.mark.parametrize("name", PERCEPTRONS)
def test_a_perceptron_learns_from_a_log_of_right_and_wrong(name):
    features, actions, _, propensities, labels = draw()
    contexts, *_, best = draw(seed=1)
    policy = make(name).fit(features, actions, actions == labels, propensities)
    assert (policy.predict(contexts) == best).mean() > 0.9


@offline
def test_it_is_repeatable_and_leaves_its_inputs_alone(name):
    arrays = draw(200)[:4]
    for array in arrays:
        array.flags.writeable = False
    policy = make(name).fit(*arrays)
    chosen = policy.predict(arrays[0]).tolist()
    assert clone(policy).fit(*arrays).predict(arrays[0]).tolist() == chosen
    assert pickle.loads(pickle.dumps(policy)).predict(arrays[0]).tolist() == chosen
    assert [policy.predict(row[None])[0] for row in arrays[0][:10]] == chosen[:10]
    assert policy.predict(np.zeros((0, 4))).tolist() == []


@offline
@pytest.mark.parametrize(
    ("actions", "rewards"),
    [
        ([5] * 12, [0, 1] * 6),
        ([1, 2] * 6, [0] * 12),
        ([1, 2] * 6, [1] * 12),
        ([1] * 11 + [9], [0, 1] * 6),
        ([3], [1]),
    ],
    ids=["one action", "no reward", "all rewarded", "an action logged once", "one row"],
)
def test_degenerate_logs_give_logged_actions(name, actions, rewards):
    features = np.arange(len(actions) * 2.0).reshape(-1, 2)
    assert set(make(name).fit(features, actions, rewards).predict(features)) <= set(actions)


@noisy
def test_with_no_features_it_picks_the_best_action_on_average(name):
    actions = np.arange(900) % 3
    rewards = np.random.RandomState(0).random_sample(900) < np.array([0.1, 0.9, 0.2])[actions]
    assert make(name).fit(np.zeros((900, 0)), actions, rewards).predict(np.zeros((2, 0))).tolist() == [1, 1]


@offline
def test_a_wide_sparse_matrix_is_never_made_dense(name):
    actions = np.arange(240) % 2
    words = 1 * (np.arange(240) // 2 % 3 > 0)
    width = 1000 if name == "kernel-ucb" else 100_000  # It is for dense rows, and fills in its own copy.
    features = sparse.csr_matrix((np.ones(240), words * (width - 1), np.arange(241)), shape=(240, width))
    toarray = sparse.csr_matrix.toarray

    def only_if_narrow(matrix):
        assert matrix.shape[1] <= 200  # A rule takes the commonest columns.
        return toarray(matrix)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse.csr_matrix, "toarray", only_if_narrow)
        assert (make(name).fit(features, actions, actions == words).predict(features) == words).all()


@offline
@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, np.nan, "NaN"),
        (2, 1.5, r"rewards must lie in \[0, 1\], but row 3"),
        (3, 0, "propensities must be above 0"),
    ],
)
def test_bad_logs_are_refused(name, position, value, message):
    arrays = draw(20)[:4]
    value = np.inf if name == "rule" and position == 0 else value  # To a rule, NaN is a gap.
    if name in ("thompson", "shortlist") and position == 2:  # These take any number for a reward.
        value = np.nan
        message = "finite numbers, but row 3"
    arrays[position][3] = value
    with pytest.raises(InputError, match=message):
        make(name).fit(*arrays)
    with pytest.raises(InputError, match="one value for each of the 19 rows"):
        make(name).fit(np.zeros((19, 4)), *arrays[1:])


@online
def test_playing_by_turns_is_playing_a_stream(name):
    features, *_, labels = draw(150)
    streamed = make(name).start(NAMES, 4)
    expected = [
        *streamed.play_stream(features[:70], labels[:70]),
        *streamed.play_stream(features[70:], labels[70:]),
    ]
    policy = make(name).start(NAMES, 4)
    played = []
    for x, label in zip(features, labels, strict=True):
        action, propensity = policy.play(x)
        played.append(action)
        policy = (
            policy.learn(x, label)
            if name == "perceptron"
            else policy.learn(x, action, action == label, propensity)
        )
    assert played == expected
    assert (pickle.loads(pickle.dumps(policy)).predict(features) == labels).mean() > 0.7


@online
def test_a_bandit_learner_cannot_tell_which_label_it_missed(name):
    features, *_, labels = draw(200)
    played = make(name).start(NAMES, 4).play_stream(features, labels)
    others = [
        label if label == action else min(set(NAMES) - {label, action})
        for label, action in zip(labels, played, strict=True)
    ]
    unchanged = (make(name).start(NAMES, 4).play_stream(features, others) == played).all()
    assert unchanged == (name != "perceptron")


@online
def test_bad_rows_never_reach_compiled_code(name):
    policy = make(name).start(3, 4)
    for index in (4, -1):
        outside = sparse.csr_matrix(np.ones((1, 4)))
        outside.indices[0] = index
        with pytest.raises(InputError, match="out of range"):
            policy.play(outside)
    bad = {
        "NaN": [1, np.nan, 0, 0],
        "is empty": sparse.csr_matrix((1, 4)),
        "has 5 features": np.ones(5),
        "one context": np.ones((2, 4)),
    }
    for message, row in bad.items():
        with pytest.raises(InputError, match=message):
            policy.play(row)
    with pytest.raises(InputError, match="3 is not one of the actions"):
        policy.play_stream(np.ones((1, 4)), [3])
