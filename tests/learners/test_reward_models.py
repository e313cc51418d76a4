import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from otree_cli.core.log import ActionSet, Log
from otree_cli.learners import linear
from otree_cli.learners.cross_fitted import cross_fit_rewards
from otree_cli.learners.engine import solving
from otree_cli.learners.ensembles import choose_leaf_size


def draw(rows, flip):
    random = np.random.RandomState(0)
    features = random.normal(size=(rows, 3))
    actions = random.randint(2, size=rows)
    rewards = (actions == (features[:, 0] > 0)) != (random.random_sample(rows) < flip)
    return Log(features, actions, rewards * 1.0, np.full(rows, 0.5), ActionSet(2))


def test_the_ridge_path_gives_true_leave_one_out_losses():
    log = draw(30, 0.1)
    path = linear._RidgePath(
        linear.Problem(log.features, log.rewards[:, None], np.ones(30)), 0.0, 0, np.random.RandomState(0)
    )
    held_out = cross_val_predict(Ridge(linear._PENALTIES[6]), log.features, log.rewards, cv=LeaveOneOut())
    assert path.leave_one_out()[1][6] == pytest.approx(((held_out - log.rewards) ** 2).sum())


def test_cross_fitted_rewards_follow_signal_and_do_not_remember_noise():
    for flip, low, high in ((0.0, 0.85, 1.0), (0.5, -0.12, 0.08)):
        log = draw(900, flip)
        modelled = cross_fit_rewards(log, np.random.RandomState(0))[np.arange(900), log.actions]
        assert low < np.corrcoef(modelled, log.rewards)[0, 1] <= high


def test_leaves_grow_with_the_noise():
    logs = (draw(6000, flip) for flip in (0, 0.35, 0.5))
    clean, noisy, hopeless = (
        choose_leaf_size(log, 2 * log.rewards - 1, 2, np.random.RandomState(0)) for log in logs
    )
    assert clean == 1
    assert 30 < noisy < hopeless


@given(st.integers(0, 10_000))
def test_non_negative_least_squares_is_scipys(seed):
    random = np.random.RandomState(seed)
    inputs = random.normal(size=(30, 6)) + 2 * random.normal(size=(30, 1))
    targets = inputs @ random.normal(size=6) + random.normal(size=30)
    assert solving.nnls(inputs, targets) == pytest.approx(nnls(inputs, targets)[0], abs=1e-4)
