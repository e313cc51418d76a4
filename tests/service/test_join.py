import os
import random
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import otree_cli
from otree_cli.algorithms.shared.adagrad import MEAN, ROUNDS
from otree_cli.io.formats.request import Request
from otree_cli.io.source import read_table


def logged():
    table = read_table(Path("live.db"))
    return dict(zip(table.text("event_id").tolist(), table.columns["reward"].tolist(), strict=True))


def learned(service):
    totals = service.learner.ranker.decider.policy.totals
    return totals[ROUNDS], totals[ROUNDS] * totals[MEAN]


def test_an_event_is_learned_once_when_its_wait_ends(live):
    service = live(default_reward=-1)
    for name in ["first", "silent", "late"]:
        service.rank(eventId=name)
    service.wait(60)
    service.rank(eventId="second")
    for name, value in [("second", 10), ("first", 100), ("first", 100), ("first", 7)]:
        service.reward(name, value)
    service.wait(30)
    assert service.health == {"ranked": 4, "pending": 4, "late": 0, "learned": 0}
    with pytest.raises(otree_cli.InputError, match=r"no event whose wait.*4 event\(s\)"):
        logged()

    service.wait(20)
    assert logged() == {"first": 100, "silent": -1, "late": -1}
    service.reward("late", 50)
    service.reward("late", 5)
    service.wait()
    assert logged() == {"first": 100, "silent": -1, "late": 50, "second": 10}
    assert service.health == {"ranked": 4, "pending": 0, "late": 1, "learned": 4}
    assert learned(service) == pytest.approx((4, 159))


def test_a_deferred_event_waits_from_its_activation_or_teaches_nothing(live):
    service = live()
    for name in ["never", "shown"]:
        service.rank(eventId=name, deferActivation=True)
    service.rank(eventId="plain")
    service.reward("never", 100)
    service.wait(1000)
    for name in ["shown", "shown", "plain"]:
        assert service.send(f"events/{name}/activate") == (204, None)
    service.wait(50)
    assert service.health == {"ranked": 3, "pending": 1, "late": 0, "learned": 1}
    service.reward("shown", 3)
    service.wait(60)
    assert logged() == {"plain": 0, "shown": 3}
    assert learned(service) == (2, 3)


@pytest.mark.parametrize("algo", ["auto", "bilinear", "shortlist", "linucb"])
def test_a_restart_learns_just_what_its_checkpoint_lacks(live, segments, algo):
    service = live(algo=algo)
    service.play(70, segments)
    service.runner.run(service.learner.save_if_due())
    service.play(5, segments)
    service.runner.run(service.learner.save_if_due())
    answer = service.rank(eventId="open")
    request = {
        "contextFeatures": [{"user": {"segment": "a", "age": 30}}],
        "actions": [{"id": "a"}, {"id": "b"}],
    }
    before = service.learner.ranker.rank(Request(request)).scores.tolist()
    service.kill()

    service = live(frozen=True)
    assert service.health == {"ranked": 76, "pending": 1, "late": 0, "learned": 70}
    service.stop()
    service = live(algo=algo)
    assert service.health["learned"] == 75
    assert service.learner.ranker.rank(Request(request)).scores.tolist() == before
    assert service.rank(eventId="open") == answer


def test_the_wait_stands_still_while_the_service_is_down(live, monkeypatch):
    service = live()
    service.rank(eventId="1")
    service.wait(70)
    service.stop()
    for clock in ["time", "monotonic"]:
        monkeypatch.setattr(f"time.{clock}", lambda: 4e9)
    service = live()
    service.wait(20)
    assert service.health["pending"] == 1
    service.wait(20)
    assert service.health["pending"] == 0


def test_after_a_kill_the_clock_goes_on_from_the_last_event(live):
    service = live()
    service.wait(10_000)
    service.rank()
    service.kill()
    service = live()
    service.rank()
    service.wait()
    assert service.health["learned"] == 2


def test_the_write_ahead_log_is_synced_without_a_checkpoint(live, monkeypatch):
    service = live()
    synced = []
    monkeypatch.setattr("os.fsync", lambda file: synced.append(os.fstat(file).st_ino))
    service.store.flush()
    assert synced == [Path("live.db-wal").stat().st_ino]


def test_no_output_replaces_a_database(live, otree, log):
    live().stop()
    log.to_csv("log.csv", index=False)
    assert "is a database" in otree("fit log.csv --out live.db", code=2).stderr
    with pytest.raises(otree_cli.InputError, match="is a database"):
        otree_cli.load_policy("live.db").save("live.db")


def test_another_policy_takes_over_and_the_same_one_goes_on(live, segments, log):
    otree_cli.fit(log, algo="shortlist")[0].save("p.otree")
    counts = []
    for options in [
        {},
        {"policy": "p.otree"},
        {"policy": "p.otree"},
        {},
        {"algo": "auto"},
        {"algo": "lints"},
    ]:
        service = live(**options)
        counts.append((service.learner.ranker.decider.algorithm, service.health["learned"]))
        service.play(10, segments)
        service.stop()
    expected = [("shortlist", 0), ("shortlist", 10), ("shortlist", 20), ("thompson", 40), ("lints", 50)]
    assert counts == [("thompson", 0), *expected]
    assert otree_cli.load_policy("live.db").algorithm == "lints"


def test_a_full_disk_gives_503_and_leaves_the_database_whole(live):
    service = live()
    connection = service.store.connection
    pages = connection.execute("PRAGMA page_count").fetchone()[0]
    connection.execute(f"PRAGMA max_page_count = {pages + 3}")
    request = {"actions": [{"id": "a", "features": [{"text": "x"}]}]}
    request["contextFeatures"] = [{"text": random.randbytes(900).hex()}]
    statuses = [service.send("rank", request)[0] for _ in range(40)]
    assert set(statuses) == {201, 503}
    assert "disk is full" in service.send("rank", request)[1]["error"]["message"]
    connection.execute("PRAGMA max_page_count = 100000")
    service.rank()
    service.wait()
    assert service.health["ranked"] == service.health["learned"] == len(logged()) == statuses.count(201) + 1
    assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_only_its_own_database_is_opened(live, otree):
    live().stop()
    Path("notes.txt").write_text("keep me")
    for name, statement in {"other.db": "CREATE TABLE t (x)", "live.db": "PRAGMA user_version = 3"}.items():
        connection = sqlite3.connect(name)
        connection.execute(statement)
        connection.close()
    live("busy.db")
    Path("link.db").symlink_to("busy.db")
    Path("cut.db").write_bytes(Path("live.db").read_bytes()[:150])
    causes = {
        "other.db": "not one that `otree serve` made",
        "live.db": "newer release",
        "cut.db": "malformed",
    }
    for name, cause in (causes | {"notes.txt": "no database"}).items():
        content = Path(name).read_bytes()
        assert cause in otree(f"serve {name} --port 0", code=2).stderr
        assert Path(name).read_bytes() == content
    for name, cause in causes.items():
        assert cause in otree(f"fit {name} --out p.otree", code=2).stderr
    assert "already running" in otree("serve link.db --port 0", code=2).stderr


def test_wrong_options_are_refused_before_anything_is_made(otree, monkeypatch):
    monkeypatch.delenv("OTREE_API_KEY", raising=False)
    for options, cause in {
        "--host 0.0.0.0": "OTREE_API_KEY",
        "--algo offset": "needs an online one",
        "--algo auto --policy p.otree": "either --policy or --algo",
        "--policy p.otree": "no such file",
        "--policy live.db": "Leave out --policy",
        "--rewards last": "Choose from: first, sum, max",
        "--control-share 0.2": "Name that with --control",
        "--control a --control-share 2": "--control-share",
        "--epsilon 2": "--epsilon",
        "--reward-wait -1": "--reward-wait",
        "--default-reward nan": "--default-reward",
    }.items():
        assert cause in otree(f"serve live.db --port 0 {options}", code=2).stderr
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("algo", ["thompson", "bilinear"])
def test_rewards_of_any_allowed_size_leave_the_policy_finite(live, algo):
    service = live(algo=algo)
    for value in [1e-30, 0, 1e-15, -1e15, 1e15, 1] * 5:
        service.reward(service.rank({"x": value * 1e15})["eventId"], value)
        service.wait()
    model = service.learner.ranker.decider.policy
    arrays = [model.table] if algo == "bilinear" else [*model.posterior.arrays, *model.tail.arrays]
    assert all(np.isfinite(array).all() for array in arrays)
    assert sum(service.chances({"x": 1}).values()) == pytest.approx(1)
