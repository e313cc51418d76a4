"""Learners recover when the best actions change, and a steady world raises no alarm."""

from pathlib import Path

import numpy as np
import pytest

from otree_cli import InputError, load_policy
from otree_cli.algorithms.registry import ALGORITHMS, make_algorithm
from otree_cli.core.arrays import TEXT, ActionFeatures, SparseRows, as_rows
from otree_cli.core.log import ActionSet, Log
from otree_cli.models.change import has_changed, new_watch

LEARNERS = {"shortlist": {}, "bilinear": {}, "sparse-ucb": {}, "kernel-ucb": {"landmarks": 20}}
BEFORE = 10_000


def uniform_log(name, after):
    """Each of six segments has a best action, which is the next one in the last rows."""
    random = np.random.RandomState(0)
    rows = BEFORE + after
    segments, actions = random.randint([[6], [3]], size=(2, rows))
    best = (segments + (np.arange(rows) >= BEFORE)) % 3
    rewards = 1.0 * (random.random_sample(rows) < np.where(actions == best, 0.7, 0.28))
    own = None
    if name == "bilinear":
        names = SparseRows.one_hot(np.tile([101, 202, 303], rows))
        own = ActionFeatures(names, 3 * np.arange(rows), np.full(rows, 3), np.zeros(3 * rows, TEXT))
    offered = ActionSet(3, None, own)
    return Log(as_rows(np.eye(6)[segments]), actions, rewards, np.full(rows, 1 / 3), offered), best


def trained(name, log, recover):
    settings = LEARNERS[name] | {"recover": recover}
    policy = make_algorithm(ALGORITHMS[name].load(), settings, 0).new_policy(3, 6)
    policy.update(log)
    return policy


@pytest.mark.parametrize("name", LEARNERS)
def test_it_recovers_unless_it_is_told_not_to(name):
    log, best = uniform_log(name, 700)
    last = log.take(slice(len(log) - 100, len(log)))
    for recover in (True, False):
        right = trained(name, log, recover).decide(last.features, last.offered) == best[-100:]
        assert right.mean() > 0.8 if recover else right.mean() < 0.2


@pytest.mark.parametrize("name", LEARNERS)
def test_in_a_steady_world_it_changes_nothing(name):
    log, _ = uniform_log(name, 0)
    scores = [trained(name, log, recover).scores(log.features, log.offered) for recover in (True, False)]
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_wrong_setting_is_named(name):
    with pytest.raises(InputError, match="recover must be true or false"):
        make_algorithm(ALGORITHMS[name].load(), {"recover": "never"}, 0)


def alarms(chances, before, after, scale=1.0):
    """The rows that raise one, for a model that expects what the actions paid `before`."""
    random = np.random.RandomState(0)
    watch = new_watch(True)
    found = []
    for row, action in enumerate(random.choice(len(chances), 2 * BEFORE, p=chances)):
        reward = scale * (random.random_sample() < (before if row < BEFORE else after)[action])
        if has_changed(watch, reward, chances[action], scale * before[action], scale * np.mean(before)):
            found.append(row - BEFORE)
    return found


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_a_fall_of_the_played_action_is_noticed_soon_and_once(scale):
    (delay,) = alarms([1.0, 0.0], [0.7, 0.3], [0.3, 0.7], scale)
    assert 0 < delay < 100


def test_a_rise_of_a_seldom_played_action_is_noticed():
    (delay,) = alarms([0.95, 0.05], [0.6, 0.3], [0.6, 0.9])
    assert 0 < delay < 2000


def test_a_season_that_moves_all_actions_raises_no_alarm():
    assert alarms([0.5, 0.5], [0.6, 0.4], [0.3, 0.1]) == []


@pytest.mark.parametrize("name", ["shortlist", "sparse-ucb"])
def test_an_alarm_comes_alike_in_one_fit_and_across_a_stored_policy(name, otree):
    log, _ = uniform_log(name, 700)
    rows = zip(log.actions, log.rewards, log.features.dense().argmax(axis=1), strict=True)
    lines = [f"{action + 1}:{-reward}:0.3333 | s{segment}\n" for action, reward, segment in rows]
    for file, part in {"whole": lines, "first": lines[: BEFORE + 50], "rest": lines[BEFORE + 50 :]}.items():
        Path(f"{file}.vw").write_text("".join(part))
    otree(f"fit whole.vw --algo {name} --out whole")
    otree(f"fit whole.vw --algo {name} --set recover=false --out stiff")
    otree(f"fit first.vw --algo {name} --out first")
    otree("fit rest.vw --from first --out both")
    whole, both, stiff = (
        np.array(load_policy(file).scores("rest.vw")) for file in ("whole", "both", "stiff")
    )
    np.testing.assert_array_equal(whole, both)
    assert (whole.argmin(axis=1) != stiff.argmin(axis=1)).mean() > 0.8
