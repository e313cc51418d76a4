import contextlib
import io
import random
import re
import sqlite3
import time
import zipfile
from pathlib import Path

import pytest

import otree_cli
from otree_cli.core.errors import InputError, Listener
from otree_cli.io.formats import events
from otree_cli.io.formats.database import reading
from otree_cli.io.source import read_table
from otree_cli.service import admin, erasing
from otree_cli.service.orders import Orders
from otree_cli.service.sending import sending


@pytest.fixture
def unpacked(monkeypatch):
    """Bodies are stored as they are, so that a search of the files would find any copy."""
    pack = events.zlib.compressobj
    monkeypatch.setattr(
        events.zlib, "compressobj", lambda level, *more: pack(0 if len(more) > 2 else level, *more)
    )


def on_disk():
    """Every byte of the database's files, and the text of its policies."""
    with contextlib.closing(sqlite3.connect("live.db")) as connection:
        files = [file for (file,) in connection.execute("SELECT file FROM policies")]
    texts = [zipfile.ZipFile(io.BytesIO(file)).read("policy.json") for file in files]
    return b"".join([*(path.read_bytes() for path in Path().glob("live.db*")), *texts])


def visit(service, user, number):
    context = {
        "user": {"id": user},
        "likes": {f"{user}-topic": 1},
        "pad": "x" * random.choice([0, 300, 5000]),
    }
    actions = {"a": {"size": 1}, f"{user}-basket": {f"{user}-item": 2}}
    event = service.rank(
        context, {"a": actions["a"], "b": actions[f"{user}-basket"]}, eventId=f"{user}-{number}"
    )
    service.reward(event["eventId"], number % 3)


@pytest.mark.parametrize("algo", ["thompson", "shortlist"])
def test_what_is_forgotten_is_gone_from_every_file_and_policy(live, unpacked, algo):
    service = live(algo=algo)
    for number in range(60):
        visit(service, random.choice(["alice", "bob"]), number)
    service.wait()
    otree_cli.new_policy().save("p.otree")
    service.admin(admin.deploy, Path("p.otree"), False, print)
    for number, user in enumerate(["alice", "bob", "alice", "bob"], 60):
        visit(service, user, number)
        service.wait(60)
    service.learner.save()
    assert all(word in on_disk() for word in (b"alice-topic", b"alice-item", b"alice-62"))

    erased = service.admin(erasing.forget, "User.ID", "alice", Listener())
    assert b"alice" not in on_disk()
    assert all(word in on_disk() for word in (b"bob-topic", b"bob-item"))
    assert (erased.names, service.health["ranked"], service.health["pending"]) == (2, 64 - erased.events, 1)
    assert service.send("events/alice-62/reward", {"value": 1})[0] == 404
    visit(service, "alice", 99)
    service.admin(admin.rollback, print)
    service.wait()
    assert len(read_table(Path("live.db"))) == 65 - erased.events


def test_no_copy_of_an_erased_row_stays_where_sqlite_has_moved_rows(live, unpacked):
    """Deleting the same rows, even with `secure_delete`, leaves a few."""
    service = live(frozen=True)
    gone = set()
    for turn in range(4):
        cut = service.store.scalar("SELECT coalesce(max(time), 0) FROM events") - 0.15
        with service.store.transaction():
            for number in range(turn * 500, turn * 500 + 500):
                context = {"group": number % 5, "text": f"<{number}>" * random.choice([3, 10, 40, 200])}
                service.loop._rank(events.Request({"contextFeatures": [context], "actions": [{"id": "a"}]}))
        service.wait()
        service.admin(erasing.prune, cut, Listener())
        service.admin(erasing.forget, "group", str(turn), Listener())
        kept = {text[: text.index(">") + 1] for text in read_table(Path("live.db")).text("text").tolist()}
        gone = {f"<{number}>" for number in range(turn * 500 + 500)} - kept
        assert not gone & set(map(bytes.decode, re.findall(rb"<\d+>(?=<)", on_disk())))
    assert len(gone) > 1400


def test_a_fitted_policy_loses_the_category_and_still_decides(live, log, otree):
    otree_cli.fit(log.assign(age=0, city=log.age.lt(40).map({True: "Oslo", False: "Rome"})), algo="rule")[
        0
    ].save("p.otree")
    service = live(policy="p.otree", epsilon=0)
    before = service.chances({"city": "Rome"}, ["mail", "None"])
    service.stop()
    assert b"oslo" in on_disk().lower()
    assert "Erased 0 event(s)" in otree("admin forget live.db city=Oslo").stdout
    assert b"oslo" not in on_disk().lower()
    assert live(epsilon=0).chances({"city": "Rome"}, ["mail", "None"]) == before


def test_a_value_is_found_in_lists_slots_numbers_and_ids_and_a_slip_is_refused(live):
    service = live()
    service.rank({"friends": ["x", "y"]})
    service.rank({"account": 42})
    service.rank({"pairs": [{"with": 7}, {"with": 8}]})
    service.rank({"account": 420}, eventId="named")
    service.page({"top": {"baselineAction": "a", "features": [{"owner": "z"}]}, "side": "b"})
    service.rank({"account": "420", "friends": ["xy"]})
    for feature, value in [
        ("friends", "x"),
        ("account", "42.0"),
        ("pairs.with", "8"),
        ("event_id", "named"),
        ("slot.owner", "z"),
    ]:
        assert service.admin(erasing.forget, feature, value, Listener()).events == 1
    erased = service.admin(erasing.forget, "friends", "XY", Listener())
    assert (erased.events, erased.lookalikes) == (0, ("xy",))
    with pytest.raises(InputError, match=r"none was erased\. Did you mean 'account'"):
        service.admin(erasing.forget, "acount", "420", Listener())
    assert service.store.scalar("SELECT count(*) FROM events") == service.health["pending"] == 1


def test_prune_gives_the_room_back_after_the_policy_has_learned_and_keeps_what_waits(
    live, otree, monkeypatch
):
    service = live()
    for _ in range(200):
        service.rank({"text": random.randbytes(1000).hex()})
    service.rank(deferActivation=True)
    service.store._started -= 100
    while service.store.settle(1000):
        pass
    service.rank(eventId="waiting")
    service.kill()
    size = Path("live.db").stat().st_size
    printed = otree(f"admin prune live.db --before {time.gmtime().tm_year + 1}-01-01").stdout
    assert ("Erased 201 event(s)" in printed, "1 such event(s) are kept" in printed) == (True, True)
    policy = otree_cli.load_policy("live.db")
    policy.save("p.otree")
    assert Path("live.db").stat().st_size - Path("p.otree").stat().st_size < size / 2
    service = live()
    service.reward("waiting")
    service.wait()
    assert service.health == {"ranked": 1, "pending": 0, "late": 0, "learned": 201}


def test_an_interrupted_forget_is_finished_by_running_it_again(live, monkeypatch):
    service = live()
    service.rank({"other": 1})
    for _ in range(3):
        service.rank({"email": "x"}, {"a": {"owner": "secret"}})
    with monkeypatch.context() as patch:
        patch.setattr(Orders, "_erase_actions", None)
        with pytest.raises(InputError, match="'erase_actions' failed"):
            service.admin(erasing.forget, "email", "x", Listener())
    assert b"secret" in on_disk()
    with pytest.raises(InputError, match="No event has the feature"):
        service.admin(erasing.forget, "email", "x", Listener())
    assert b"secret" not in on_disk()


def test_erasing_waits_for_a_reader_and_holds_up_no_other_order(live):
    service = live()
    service.rank(eventId="secret")

    def compact(path):
        with sending(path, print) as sender:
            return sender.send("compact")

    with reading(Path("live.db")) as connection, events.EventReader(connection).snapshot():
        connection.execute("SELECT * FROM requests").fetchall()
        assert not service.admin(compact)
    assert service.admin(compact)


def test_what_a_failed_transaction_put_in_the_catalogue_is_not_taken_for_later_actions(live):
    service = live()
    service.rank(actions="ab")
    request = events.Request({"eventId": "e", "actions": [{"id": "a"}, {"id": "b"}]})
    with contextlib.suppress(OSError), service.store.transaction():
        service.loop._rank(request)
        service.loop._rank(request)
        raise OSError
    service.rank(actions="xy")
    assert service.rank(actions="xy", eventId="f") == service.rank(actions="xy", eventId="f")


def test_an_action_that_recurs_is_stored_once_and_one_that_does_not_is_no_row(live):
    service = live()
    for number in range(30):
        names = random.sample(range(4), 3)
        service.rank({}, {str(name): {"size": name} for name in names} | {"new": {"price": number}})
    assert service.store.scalar("SELECT count(*) FROM catalogue") == 4
