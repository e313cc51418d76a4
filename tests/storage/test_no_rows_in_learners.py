"""The files of `auto`, from a log or online, and of `kernel-ucb` hold no training row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import otree_cli
from otree_cli import AutoPolicy
from otree_cli.core.log import ActionSet, Log
from otree_cli.features.scaling import Scaler
from otree_cli.io.frames import from_frame
from otree_cli.learners.candidates import distil_neighbours
from otree_cli.learners.reward_models import Kernel, Neighbours
from otree_cli.storage.archive import parts, read_packed


def people(count):
    rows = np.random.RandomState(0).normal([40, 50_000, 170], [12, 15_000, 9], (count, 3))
    return rows, 1 * (rows[:, 0] > 40) + (rows[:, 2] > 172)


def stored_points(path):
    """Every three numbers that lie side by side in the file, as they are and un-scaled by each scaler."""
    models = [part for part, _ in parts(tuple(read_packed(Path(path)).values()))]
    arrays = [array for part in models for array in vars(part).values() if isinstance(array, np.ndarray)]
    numbers = np.concatenate([array.ravel() for array in arrays if array.dtype.kind == "f"])
    points = np.lib.stride_tricks.sliding_window_view(numbers, 3)
    scalers = [part for part in models if isinstance(part, Scaler)]
    return np.vstack([points, *(points * scaler.scale + scaler.centre for scaler in scalers)])


def count_found(rows, points):
    near = points[(np.abs(points / [40, 50_000, 170] - 1) < 0.9).all(axis=1)]
    return (
        (KDTree(near / rows.max(axis=0)).query(rows / rows.max(axis=0))[0] < 1e-6).sum() if len(near) else 0
    )


def played(rounds, rows, labels):
    learner = AutoPolicy(random_state=0).start(3, 3)
    learner.play_stream(rows[:rounds], labels[:rounds])
    learner.save("learner")
    return learner


@pytest.mark.parametrize("rounds", [1, 2, 3, 5, 600, 3000])
def test_a_saved_learner_holds_no_row_and_decides_the_same(rounds):
    rows, labels = people(rounds + 100)
    learner = played(rounds, rows, labels)
    assert count_found(rows, stored_points("learner")) == 0
    loaded = AutoPolicy.load("learner")
    assert loaded.predict(rows).tolist() == learner.predict(rows).tolist()
    assert len(loaded._policy.history) == len(learner._policy.history) == (1024 if rounds < 1024 else 0)


def test_no_two_stored_means_differ_by_one_row():
    rows, labels = people(5)
    played(5, rows, labels)
    assert cdist([rows.mean(axis=0)], stored_points("learner")).min() > 1e-3


@pytest.mark.parametrize("rounds", [2, 600])
def test_a_loaded_learner_plays_on_about_as_well(rounds):
    rows, labels = people(2500)
    learners = (played(rounds, rows, labels), AutoPolicy.load("learner"))
    kept, loaded = (learner.play_stream(rows[rounds:], labels[rounds:]) for learner in learners)
    assert (loaded != labels[rounds:]).mean() < (kept != labels[rounds:]).mean() + 0.02
    if rounds == 600:
        assert kept[: 1024 - rounds].tolist() == loaded[: 1024 - rounds].tolist()


@pytest.mark.parametrize("count", [300, 1500])
def test_a_fitted_kernel_policy_holds_no_row(count):
    rows, labels = people(count)
    actions = np.random.RandomState(1).randint(3, size=count)
    log = pd.DataFrame(rows, columns=["age", "salary", "height"])
    log = log.assign(action=actions, reward=1 * (actions == labels))
    otree_cli.fit(log, algo="kernel-ucb", propensity="uniform")[0].save("policy")
    assert count_found(rows, stored_points("policy")) == 0


@pytest.mark.parametrize("noise", [0, 0.4])
def test_a_default_policy_holds_no_row_nor_one_rows_value(noise):
    """A clean log gets the kernels, whose points are in the units of the binned matrix."""
    rows, _ = people(600)
    labels = np.digitize(np.linalg.norm((rows - rows.mean(axis=0)) / rows.std(axis=0), axis=1), [1.2, 1.8])
    random = np.random.RandomState(1)
    actions = random.randint(3, size=600)
    log = pd.DataFrame(rows, columns=["age", "salary", "height"])
    log = log.assign(action=actions, reward=1 * ((actions == labels) ^ (random.random_sample(600) < noise)))
    policy, report = otree_cli.fit(log, propensity="uniform")
    policy.save("policy")
    assert ("kernel" in report.model) == (not noise)
    points = stored_points("policy")
    assert np.isin(rows, points).mean() < 0.005
    encoder = policy._decider.schema.encoder
    binned = encoder.encode(encoder.read(from_frame(log))).matrix()
    models = [part for part, _ in parts(policy._decider.policy)]
    for model in models:
        if isinstance(model, Neighbours) or (isinstance(model, Kernel) and model.gamma):
            stored = model.points.T if isinstance(model, Neighbours) else model.landmarks
            assert cdist(model.space.place(binned), stored).min() > 1e-4


def test_the_neighbours_hold_no_row():
    rows, labels = people(300)
    log = Log(rows, labels, np.ones(300), np.full(300, 1 / 3), ActionSet(3))
    model = distil_neighbours(log, np.eye(3)[labels], Scaler.of(rows), np.random.RandomState(0))
    assert cdist(model.space.place(rows), model.points.T).min() > 1e-3
    assert (model.table(rows, np.arange(300)).argmax(axis=1) == labels).mean() > 0.9
