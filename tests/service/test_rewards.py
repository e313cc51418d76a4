"""Late and further rewards, and the options that a database keeps."""

import contextlib
import sqlite3
import stat
from pathlib import Path

import pytest

import otree_cli
from otree_cli.algorithms.shared.adagrad import MEAN, ROUNDS
from otree_cli.io.source import read_table


def logged():
    return read_table(Path("live.db")).columns["reward"].tolist()


def learned(service):
    totals = service.learner.ranker.decider.policy.totals
    return totals[ROUNDS], pytest.approx(totals[ROUNDS] * totals[MEAN])


@pytest.mark.parametrize(("rule", "reward", "late"), [("first", 2, 0), ("sum", 4, 2), ("max", 3, 2)])
def test_further_rewards_count_as_the_rule_says_in_the_log_and_the_policy(live, rule, reward, late):
    service = live(rewards=rule, default_reward=9)
    service.rank()
    service.reward(service.rank(eventId="e")["eventId"], 2)
    service.wait()
    service.reward("e", 3)
    service.reward("e", -1)
    service.wait()
    assert logged() == [9, reward]
    assert learned(service) == (2, 9 + reward)
    assert service.health["late"] == late
    assert service.store.connection.execute("SELECT value FROM rewards").fetchall() == [(2,), (3,), (-1,)]


def test_another_rule_holds_for_the_stored_rewards_too(live):
    service = live(default_reward=5)
    service.rank()
    service.rank(eventId="e")
    service.reward("e", 1)
    service.reward("e", 2)
    service.wait()
    service.stop()
    service = live(rewards="sum")
    assert (logged(), learned(service)) == ([5, 3], (2, 8))


@pytest.mark.parametrize("saves", [(), (0,), (1,), (0, 1)])
def test_a_late_reward_is_learned_once_wherever_a_kill_comes(live, saves):
    service = live(rewards="sum", default_reward=4)
    service.rank()
    service.rank(eventId="e")
    for step in range(3):
        service.wait()
        if step in saves:
            service.learner.save()
        service.reward("e", 1)
    service.wait()
    service.kill()
    assert learned(live()) == (2, 4 + 3)


@pytest.mark.parametrize("algo", ["thompson", "bilinear", "linucb", "offset-linear"])
def test_a_policy_learns_though_every_reward_is_late(live, algo):
    service = live(algo=algo)
    for _ in range(30):
        answers = [(best, service.rank({"segment": best})) for best in "ab" * 4]
        service.wait()
        for best, answer in answers:
            if answer["rewardActionId"] == best:
                service.reward(answer["eventId"])
    service.wait()
    assert all(service.chances({"segment": best})[best] > 0.8 for best in "ab")


def test_a_restart_keeps_the_options_and_a_flag_changes_one(live):
    options = {"reward_wait": 500, "frozen": True, "control": "b", "control_share": 0.5, "epsilon": 1}
    service = live(**options)
    service.rank(eventId="waiting")
    service.kill()
    service = live(stated=False, default_reward=7)
    service.wait(400)
    assert service.chances() == {"a": 0.25, "b": 0.75}
    service.reward("waiting")
    service.wait(500)
    assert (logged(), service.health["learned"], service.health["late"]) == ([1, 7], 0, 0)
    service.stop()
    service = live(stated=False, frozen=False, control_share=0)
    assert (service.health["learned"], service.chances()) == (2, {"a": 0.5, "b": 0.5})


def test_events_are_still_learned_after_rows_were_deleted_by_hand(live):
    service = live()
    for _ in range(5):
        service.rank()
    service.wait()
    service.stop()
    with contextlib.closing(sqlite3.connect("live.db")) as connection, connection:
        connection.execute("DELETE FROM events WHERE number > 2")
    service = live()
    service.rank()
    service.wait()
    assert (service.health["learned"], len(logged())) == (6, 3)


def test_only_its_owner_can_read_a_new_database_or_what_comes_of_it(live, segments):
    live().play(100, segments)
    otree_cli.fit("live.db", algo="rule")[0].save("p.otree")
    files = [*Path().glob("live.db*"), Path("p.otree")]
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600] * 5


def test_one_connection_alone_checkpoints_and_syncs_in_full(live):
    from otree_cli.service.opening import connect

    writer = live().store.connection
    with contextlib.closing(connect(Path("live.db"))) as other:
        assert other.execute("PRAGMA wal_autocheckpoint").fetchone() == (0,)
    assert writer.execute("PRAGMA wal_autocheckpoint").fetchone()[0] > 0
    assert writer.execute("PRAGMA fullfsync").fetchone() == (1,)
