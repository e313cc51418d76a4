"""The linear bandits and `kernel-ucb` beside plain twins, which solve each ridge fit anew."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri

from otree_cli.algorithms.kernel_ucb import KernelUCB, _landmarks
from otree_cli.algorithms.linear_bandits import EpsilonGreedy, LinearThompson, LinUCB, SquareCB, _thompson
from otree_cli.core.arrays import SparseRows, as_rows
from otree_cli.core.log import ActionSet, Log
from otree_cli.features.scaling import Scaler, Scales

PENALTY = 0.1


def logged(features, count):
    """Every other row bars some actions."""
    random = np.random.RandomState(0)
    rows = features.shape[0]
    actions = random.randint(count, size=rows)
    allowed = (random.random_sample((rows, count)) < 0.6) | (np.arange(rows) % 2 == 0)[:, None]
    allowed[np.arange(rows), actions] = True
    rewards = random.random_sample(rows)
    return Log(as_rows(features), actions, rewards, np.ones(rows), ActionSet(count, allowed))


def ridge(inputs, rewards, x):
    """The mean and variance of the prediction for x."""
    gain = np.linalg.solve(inputs.T @ inputs + PENALTY * np.eye(len(x)), x)
    return gain @ inputs.T @ rewards, gain @ x


def diagonal_ridge(inputs, rewards, x):
    """Recursive least squares that drops the covariances between features after each row."""
    weights = np.zeros(len(x))
    variances = np.full(len(x), 1 / PENALTY)
    for row, reward in zip(inputs, rewards, strict=True):
        gain = variances * row / (1 + variances @ row**2)
        weights += gain * (reward - weights @ row)
        variances -= gain * variances * row
    return weights @ x, variances @ x**2


def posterior(fit, inputs, log, row):
    """Each action's mean and standard deviation for this row, given the rows before it."""
    by_action = [np.flatnonzero(log.actions[:row] == action) for action in range(log.action_count)]
    means, variances = np.transpose([fit(inputs[rows], log.rewards[rows], inputs[row]) for rows in by_action])
    return means, np.sqrt(variances)


def epsilon_greedy(means, deviations, number):
    return 0.3 / len(means) + 0.7 * np.eye(len(means))[means.argmax()]


def upper_bound(means, deviations, number):
    return np.eye(len(means))[(means + 0.3 * deviations).argmax()]


def inverse_gaps(means, deviations, number):
    chances = 1 / (len(means) + 3 * np.sqrt(number) * (means.max() - means))
    chances[means.argmax()] += 1 - chances.sum()
    return chances


def thompson(means, deviations, number):
    """The chance that all the others draw less, averaged over 500 quantiles of an action's own draw."""
    widths = 0.3 * deviations
    draws = means + widths * ndtri((np.arange(500)[:, None] + 0.5) / 500)
    below = ndtr((draws[:, :, None] - means) / widths)
    return np.where(np.eye(len(means)), 1, below).prod(axis=2).mean(axis=0)


@pytest.mark.parametrize(("width", "fit"), [(3, ridge), (129, diagonal_ridge)])
@pytest.mark.parametrize(
    ("algorithm", "explore", "tolerance"),
    [
        (EpsilonGreedy(0.3), epsilon_greedy, 1e-9),
        (LinUCB(0.3), upper_bound, 0),
        (SquareCB(3), inverse_gaps, 1e-5),
        (LinearThompson(0.3), thompson, 0.004),
    ],
    ids=["epsilon-greedy", "linucb", "squarecb", "lints"],
)
def test_a_linear_bandit_gives_the_chances_of_its_twin(algorithm, explore, tolerance, width, fit):
    random = np.random.RandomState(1)
    features = random.normal(size=(60, width))
    if fit is diagonal_ridge:
        features = sparse.csr_matrix(features * (random.random_sample(features.shape) < 0.2))
    log = logged(features, 4)
    inputs = SparseRows(*Scales.new().prepare_columns(log.features, width, learning=True), width + 1).dense()
    policy = algorithm.new_policy(4, width)
    for row, allowed in enumerate(log.allowed):
        means, deviations = posterior(fit, inputs, log, row)
        chances = np.zeros(4)
        chances[allowed] = explore(means[allowed], deviations[allowed], row + 1)
        one = log.take(slice(row, row + 1))
        assert policy.scores(one.features, one.offered)[0] == pytest.approx(means, abs=1e-6)
        assert policy.decide(one.features, one.offered) == one.offered.best(means[None])
        table = policy.distribution(one.features, one.offered).table(4)[0]
        assert table == pytest.approx(chances, abs=tolerance)
        policy.update(one)


def test_thompsons_chances_hold_where_one_action_is_far_less_known():
    means, deviations = np.array([0.0, 0.32, 0.3]), np.array([1, 0.02, 0.03])
    chances = np.zeros(3)
    _thompson(means, 0.3 * deviations, chances)
    assert chances == pytest.approx(thompson(means, deviations, 1), abs=0.003)
    assert chances[0] == pytest.approx(0.143, abs=0.003)


def nystrom(contexts, log, rounds, gamma, landmarks):
    """The contexts' features after so many rounds. Scales and landmarks date from the last power of two."""
    seen = contexts[: min(2 ** int(np.log2(rounds)), 1024)]
    placed = Scaler.of(seen).place(seen)
    standard = (placed - placed.mean(axis=0)) / (placed.std(axis=0) + 1e-12)
    stretch = 20
    for action in set(log.actions[: len(seen)]):
        taken = np.flatnonzero(log.actions[: len(seen)] == action)
        residuals = log.rewards[taken] - log.rewards[taken].mean()
        stretch += (residuals @ standard[taken]) ** 2 / (residuals @ residuals + 1e-9)
    scaled = Scaler.of(seen).apply(contexts) * stretch
    scaled /= np.sqrt(((placed * stretch) ** 2).sum(axis=1).mean()) or 1
    used = min(len(seen), landmarks)
    points = _landmarks(scaled[: len(seen)], used)
    similarities = np.exp(-gamma * cdist(scaled, points, "sqeuclidean"))
    values, vectors = np.linalg.eigh(np.exp(-gamma * cdist(points, points, "sqeuclidean")))
    return similarities @ vectors / np.sqrt(values + 1e-6)


@pytest.mark.parametrize("count", [3, 12])
def test_kernel_ucb_scores_and_chooses_as_its_twin(count):
    log = logged(np.random.RandomState(1).normal([0, 5, 0], [1, 2, 0.5], (2100, 3)), count)
    contexts = log.features.dense()
    policy = KernelUCB(0.8, gamma=0.5, landmarks=10).new_policy(count, 3)
    learned = 0
    for row in [*range(4, 100), 1000, 1023, 1024, 1025, 2099]:
        policy.update(log.take(slice(learned, row)))
        learned = row
        means, deviations = posterior(ridge, nystrom(contexts[: row + 1], log, row, 0.5, 10), log, row)
        # The bound is worked out for one action in its turn, and for the four best of the rest.
        priorities = means + (1 + np.bincount(log.actions[:row], minlength=count)) ** -0.5
        ranked = [action for action in np.argsort(-priorities, kind="stable") if log.allowed[row, action]]
        leader = np.where(log.allowed[row], means, -np.inf).argmax()
        deviations[row % count] *= max(
            1, 1.5 * np.log((deviations[row % count] + 1e-9) / (deviations[leader] + 1e-9))
        )
        contenders = [action for action in ranked if action == row % count]
        contenders += [action for action in ranked if action != row % count][:4]
        chosen = contenders[(means + 0.8 * deviations)[contenders].round(9).argmax()]
        one = log.take(slice(row, row + 1))
        assert policy.scores(one.features, one.offered)[0] == pytest.approx(means, abs=1e-6)
        assert policy.decide(one.features, one.offered) == leader
        assert policy.distribution(one.features, one.offered).probability(np.array([chosen])) == 1
