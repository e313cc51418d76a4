"""Databases that the release 44b2a1f wrote."""

import contextlib
import json
import shutil
import sqlite3
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import otree_cli
from otree_cli.io.formats.request import Request

FIXTURES = Path(__file__).parents[1] / "fixtures"


def query(text):
    with contextlib.closing(sqlite3.connect("live.db")) as connection, connection:
        return connection.execute(text).fetchall()


@pytest.fixture
def old():
    shutil.unpack_archive(FIXTURES / "database-version-1.zip")


def test_a_database_of_version_1_opens_and_goes_on(live, old):
    assert otree_cli.fit("live.db", algo="rule")[1].logged.value == pytest.approx(0.45)
    service = live(epsilon=0)
    assert service.health == {"ranked": 102, "pending": 1, "late": 0, "learned": 100}
    assert [service.rank({"segment": name})["rewardActionId"] for name in "ab"] == ["a", "b"]
    service.reward("waiting")
    assert service.send("events/deferred/activate")[0] == 204
    service.wait()
    assert service.health["learned"] == 104
    service.stop()
    assert otree_cli.load_policy("live.db").algorithm == "bilinear"
    assert min(live(epsilon=None).chances({"segment": "a"}).values()) == pytest.approx(0.1 / 2)


def test_a_stored_services_policy_scores_nested_features_as_it_did(live):
    """The database and the figures are from the release 44b2a1f."""
    shutil.unpack_archive(FIXTURES / "version-3/database.zip")
    assert otree_cli.fit("live.db", algo="rule")[1].logged.value == pytest.approx(106 / 150)
    context = {"weather": {"now": {"feels": "warm"}}, "home town": "New York", "tags": ["a", 1.5]}
    menu = {
        "tea": {"kind": {"hot": {"leaf": "green"}}, "price": 2},
        "cola": {"kind": {"cold": 1}, "_size": 3},
    }
    actions = [{"id": name, "features": [features]} for name, features in menu.items()]
    ranking = live().learner.ranker.rank(Request({"contextFeatures": [context], "actions": actions}))
    assert ranking.scores == pytest.approx([-0.004815, 1.141751], abs=1e-5)


def test_reading_changes_nothing_and_the_migration_keeps_every_row_and_answer(live, old, otree):
    stored = query("SELECT id, request, answer FROM events")
    content = Path("live.db").read_bytes()
    otree("admin export live.db --out before.csv")
    assert otree("admin status live.db --json")["events"] == 102
    assert otree("evaluate live.db --json")["rows"] == 100
    assert Path("live.db").read_bytes() == content
    service = live()
    assert (query("PRAGMA user_version"), stat.S_IMODE(Path("live.db").stat().st_mode)) == ([(2,)], 0o600)
    for event_id, request, answer in stored:
        assert service.send("rank", json.loads(request) | {"eventId": event_id}) == (201, json.loads(answer))
    otree("admin export live.db --out after.csv")
    assert Path("after.csv").read_bytes() == Path("before.csv").read_bytes()


def test_numbers_of_events_that_were_deleted_by_hand_do_not_come_again(live, old):
    query("DELETE FROM events WHERE number > 50")
    service = live()
    service.rank()
    service.wait()
    assert service.health["learned"] == 101


def test_the_old_command_does_not_undo_a_deploy_that_migrated_the_database(live, old, otree):
    otree_cli.new_policy("linucb").save("p.otree")
    otree("admin deploy live.db p.otree")
    assert live(algo="bilinear").learner.id.startswith("linucb-")


KILLED = """
import os, sqlite3, sys
from pathlib import Path
from otree_cli.service.opening import connect_writer

class Connection(sqlite3.Connection):
    def backup(self, target):
        super().backup(target, pages=1, progress=lambda _, left, total: left < total / 2 and os._exit(9))

connect = sqlite3.connect
sqlite3.connect = lambda *arguments, **options: connect(*arguments, **options, factory=Connection)
connect_writer(Path("live.db"), print)
"""


@pytest.mark.slow
def test_a_kill_halfway_through_the_migration_loses_nothing(live, old):
    stored = query("SELECT * FROM events")
    assert subprocess.run([sys.executable, "-c", KILLED], capture_output=True).returncode == 9
    assert (query("PRAGMA user_version"), query("SELECT * FROM events")) == ([(1,)], stored)
    assert live().health == {"ranked": 102, "pending": 1, "late": 0, "learned": 100}
