"""Each compiled learner beside a plain NumPy twin, which must play the same actions."""

import numpy as np
import pytest
from scipy import sparse

from otree_cli import AgnosticOffsetTree, Banditron, OffsetLinear, Perceptron, RealizableOffsetTree
from otree_cli.algorithms.perceptron import AdaptiveReference
from otree_cli.core.arrays import as_rows
from otree_cli.features.scaling import Scales

ROUNDS = 300
WIDTH = 12
pytestmark = pytest.mark.parametrize("count", [2, 3, 7])


def draw(count):
    """Values are small multiples of 1/8, whose sums are exact in any order."""
    random = np.random.RandomState(count)
    features = random.randint(1, 9, (ROUNDS, WIDTH)) / 8 * (random.random_sample((ROUNDS, WIDTH)) < 0.4)
    features[np.arange(ROUNDS), random.randint(WIDTH, size=ROUNDS)] = 1
    return features, features[:, :count].argmax(axis=1), np.random.RandomState(5).random_sample(ROUNDS)


def played_by(policy, count):
    features, labels, _ = draw(count)
    return (
        policy.set_params(random_state=5)
        .start(count, WIDTH)
        .play_stream(sparse.csr_matrix(features), labels)
        .tolist()
    )


def path_up(count, action):
    node = count - 1 + action
    while node:
        yield (node - 1) // 2, 1 if node % 2 == 0 else -1
        node = (node - 1) // 2


def walk_down(weights, x):
    node = 0
    while node < len(weights):
        node = 2 * node + 1 + int(weights[node] @ x > 0)
    return node - len(weights)


def unit_rows(features):
    return np.column_stack(
        [features / np.linalg.norm(features, axis=1, keepdims=True), np.full(len(features), 0.2)]
    )


def test_perceptron(count):
    weights = np.zeros((count, WIDTH))
    played = []
    for x, label, _ in zip(*draw(count), strict=True):
        played.append((weights @ x).argmax())
        weights[label] += x
        weights[played[-1]] -= x
    assert played_by(Perceptron(), count) == played


def test_banditron(count):
    weights = np.zeros((count, WIDTH))
    played = []
    gamma = 0.21
    for x, label, chance in zip(*draw(count), strict=True):
        best = (weights * x).sum(axis=1).argmax()
        played.append(int(chance / gamma * count) if chance < gamma else best)
        weights[best] -= x
        if played[-1] == label:
            weights[label] += x / ((1 - gamma) * (label == best) + gamma / count)
    assert played_by(Banditron(gamma), count) == played


@pytest.mark.parametrize("agnostic", [False, True])
def test_perceptron_trees(count, agnostic):
    weights = np.zeros((count - 1, WIDTH))
    played = []
    for number, (x, label, chance) in enumerate(zip(*draw(count), strict=True), 1):
        rate = min(1, 2 * number ** (-1 / 3)) * agnostic
        played.append(int(chance / rate * count) if chance < rate else walk_down(weights, x))
        for node, side in path_up(count, played[-1]) if chance < rate or not agnostic else ():
            before = weights[node] @ x
            target = side if played[-1] == label else -side
            weights[node] += target * x * (target * before <= 0)
            if (before > 0) != (side > 0):
                break
    assert played_by(AgnosticOffsetTree(2) if agnostic else RealizableOffsetTree(), count) == played


@pytest.mark.parametrize("from_log", [False, True])
def test_offset_linear(count, from_log):
    features, labels, chances = draw(count)
    logged = np.arange(ROUNDS) % count
    propensities = 0.2 + chances / 2
    weights, squares = np.zeros((2, count - 1, WIDTH + 1))
    played = []
    paid = 0.5
    inverse = 0.0
    for number, x in enumerate(unit_rows(features)):
        played.append(logged[number] if from_log else walk_down(weights, x))
        reward = played[-1] == labels[number]
        propensity = propensities[number] if from_log else 1
        offset = paid / (number + 1) if from_log and number else min(paid / (number + 1), 0.5)
        paid = paid + reward
        inverse = inverse + 1 / propensity
        for node, side in path_up(count, played[-1]):
            before = weights[node] @ x
            target = side if reward >= offset else -side
            gradient = (
                target
                * np.clip(1 - target * before, 0, 1)
                * 2
                * abs(reward - offset)
                / propensity
                * (number + 1)
                / inverse
                * x
            )
            squares[node] += gradient**2
            weights[node] += 0.3 * gradient / np.sqrt(0.1 + squares[node])
            if (before > 0) != (side > 0):
                break
    if from_log:
        matrix = sparse.csr_matrix(features)
        policy = (
            OffsetLinear().start(count, WIDTH).partial_fit(matrix, logged, logged == labels, propensities)
        )
        assert policy.predict(matrix).tolist() == [walk_down(weights, x) for x in unit_rows(features)]
    else:
        assert played_by(OffsetLinear(), count) == played


def test_adaptive_reference(count):
    features, labels, _ = draw(count)
    weights, squares = np.zeros((2, count, WIDTH + 1))
    played = []
    for x, label in zip(unit_rows(features), labels, strict=True):
        scores = (weights * x).sum(axis=1)
        played.append(scores.argmax())
        runner_up = np.where(np.arange(count) == label, -np.inf, scores).argmax()
        gradient = np.clip(1 - scores[label] + scores[runner_up], 0, 1) * x
        squares[[label, runner_up]] += gradient**2
        weights[[label, runner_up]] += [[0.3], [-0.3]] * gradient / np.sqrt(0.1 + squares[[label, runner_up]])
    assert (
        AdaptiveReference(count, WIDTH).play_stream(as_rows(sparse.csr_matrix(features)), labels).tolist()
        == played
    )


def test_dense_features_are_standardised_by_the_rows_before(count):
    features = np.random.RandomState(count).normal(1000, [1, 30, 0.1, 5, 5, 5], (100, 6)).astype(np.float32)
    prepared = Scales.new().prepare(as_rows(features), learning=True)
    scaled = np.clip(
        (features[-1] - features[:-1].mean(axis=0, dtype=float)) / features[:-1].std(axis=0, dtype=float),
        -4,
        4,
    )
    assert prepared[2][-7:] == pytest.approx([*scaled / max(2, np.linalg.norm(scaled)), 0.2], abs=2e-3)
