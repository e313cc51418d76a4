import itertools
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest

import otree_cli
from otree_cli.io.formats import sqlite
from otree_cli.io.source import Input
from otree_cli.io.table import Dialect

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_from_a_live_log_to_frozen_replicas_and_one_fit_over_them(live, segments, otree, monkeypatch):
    monkeypatch.setattr(sqlite, "_CHUNK_EVENTS", 170)
    service = live()
    service.play(500, segments)
    service.rank()
    report = otree("fit live.db --algo rule --out p.otree --json")
    assert (report["verdict"], report["rows"], report["time"]) == ("gain", 500, "event_time")
    assert report["features"].keys() == {"user.age", "user.segment"}
    assert any("1 event(s) in live.db are left out" in note for note in report["notes"].values())
    assert "eligible" not in otree_cli.explain("p.otree").sql

    def with_more():
        context, actions, best = segments()
        return context | {"Reward": "gold", "vip": random.random() < 0.5}, actions[:2], best

    live("1.db", policy="p.otree", frozen=True).play(200, segments)
    live("2.db", policy="live.db", frozen=True).play(200, with_more)
    live("empty.db", frozen=True)
    for algo in ["argmax", "shortlist"]:
        report = otree(f"fit 1.db 2.db empty.db --algo {algo} --out both.otree --json")
        assert (report["verdict"], report["rows"]) == ("gain", 400)
        assert report["features"].keys() == {"user.age", "user.segment", "context.Reward", "vip"}
    assert len(otree_cli.predict("both.otree", "live.db", keep="event_id")) == 500

    served = otree("evaluate 1.db --probability propensity --sequential --json")
    assert served["estimates"]["dr"]["value"] == pytest.approx(served["logged"]["value"])
    exploring = otree("evaluate p.otree 1.db --epsilon 0.3 --json")
    assert exploring["estimates"]["ips"] == pytest.approx(exploring["logged"])
    Path("log.csv").write_text("action,reward,propensity\na,1,1\n")
    assert "not with other files" in otree("fit 1.db log.csv --out p.otree", code=2).stderr


def test_actions_that_never_come_again_are_learned_by_their_features(live, otree):
    numbers = itertools.count()

    def news():
        topics = random.sample(["sport", "art", "money"], 3)
        articles = {f"article {next(numbers)}": {"topic": topic} for topic in topics}
        place = random.randrange(3)
        return {"likes": topics[place]}, articles, list(articles)[place]

    service = live()
    service.play(600, news)
    service.stop()
    report = otree("fit live.db --out p.otree --json")
    assert (report["verdict"], report["baseline"], report["time"]) == ("gain", "logged", "event_time")
    for policy in ["p.otree", "live.db"]:
        assert otree_cli.evaluate(policy, "live.db").warnings[-1].code == "training_log"
        actions = {"old": {"topic": "sport"}, "new": {"topic": "art"}}
        assert otree_cli.load_policy(policy).decide({"likes": "art"}, actions, 0) == ("new", 1)
    live("next.db", policy="p.otree", epsilon=0.5).play(150, news)
    assert otree_cli.evaluate("live.db", "next.db").estimates["snips"].value == 1


def test_a_policys_own_names_for_its_columns_do_not_mislead(live, log):
    renamed = log.rename(columns={"action": "offer", "reward": "bought"})
    otree_cli.fit(renamed, algo="rule", action="offer", reward="bought")[0].save("p.otree")
    service = live(policy="p.otree")
    service.play(100, lambda: ({"age": 20, "offer": "x", "bought": 5}, ("mail", "None"), "mail"))
    assert otree_cli.evaluate("p.otree", "live.db").estimates["snips"].value == 1


def test_every_pass_reads_the_events_that_were_there_at_first(live, segments):
    service = live()
    service.play(20, segments)
    opened = Input("live.db", Dialect())
    service.play(20, segments)
    assert sum(map(len, opened.chunks())) == 20


def test_a_live_policy_that_keeps_to_its_favourite_is_no_sorted_log():
    draws = random.Random(0)
    favourites = [name for name in "abc" for _ in range(1000)]
    actions = [own if draws.random() < 0.94 else draws.choice("abc") for own in favourites]
    chances = [0.96 if action == own else 0.02 for action, own in zip(actions, favourites, strict=True)]
    log = pd.DataFrame(
        {"action": actions, "propensity": chances, "reward": [draws.random() for _ in actions]}
    )
    assert "sorted_log" not in [warning.code for warning in otree_cli.fit(log, algo="shortlist")[1].warnings]


def test_a_database_of_version_1_opens_and_goes_on(live):
    shutil.unpack_archive(FIXTURES / "database-version-1.zip")
    assert otree_cli.fit("live.db", algo="rule")[1].logged.value == pytest.approx(0.45)
    service = live(epsilon=0)
    assert service.health == {"ranked": 102, "pending": 1, "late": 0, "learned": 100}
    assert [service.rank({"segment": name})["rewardActionId"] for name in "ab"] == ["a", "b"]
    service.reward("waiting")
    assert service.send("events/deferred/activate")[0] == 204
    service.wait()
    assert service.health["learned"] == 104
