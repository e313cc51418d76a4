import itertools
import random
from pathlib import Path

import pandas as pd
import pytest

import otree_cli
from otree_cli.io.formats import sqlite
from otree_cli.io.source import Input
from otree_cli.io.table import Dialect


@pytest.mark.slow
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

    live("1.db", policy="p.otree", frozen=True).play(800, segments)
    live("2.db", policy="live.db", frozen=True).play(800, with_more)
    live("empty.db", frozen=True)
    for algo in ["argmax", "shortlist"]:
        report = otree(f"fit 1.db 2.db empty.db --algo {algo} --out both.otree --json")
        assert (report["verdict"], report["rows"]) == ("gain", 1600)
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
    itself = otree_cli.evaluate(None, "live.db", probability="propensity")
    assert itself.gain.low == itself.gain.high == 0
    live("next.db", policy="p.otree", epsilon=0.5).play(150, news)
    assert otree_cli.evaluate("live.db", "next.db").estimates["snips"].value == 1


@pytest.mark.parametrize("kind", ["rule", "linucb", "catalogue", "text", "own actions", "new", "thompson"])
@pytest.mark.parametrize("ids", [3, 150])
def test_a_policy_is_judged_on_what_it_would_answer(live, log, kind, ids):
    """So on a log that it served, every weight is 1, though some actions are new, and some tie."""
    log = log[:150].rename(columns={"reward": "paid", "age": "reward"})
    if kind in ("text", "own actions"):
        lines = ["1:-1:0.5 | x", "2:0:0.5 | x"] if kind == "text" else ["shared | x\n0:-1:0.5 | y\n| z\n"]
        Path("log.vw").write_text("\n".join(lines * 30) + "\n")
        policy = otree_cli.fit("log.vw")[0]
    elif kind == "catalogue":
        catalogue = pd.DataFrame({"name": ["mail", "None", "007"], "size": [1, 2, 3]})
        policy = otree_cli.fit(log, reward="paid", action_features=catalogue)[0]
    elif kind == "thompson":
        policy = otree_cli.fit(log, from_policy=otree_cli.new_policy(), reward="paid")[0]
    else:
        policy = (
            otree_cli.new_policy("bilinear")
            if kind == "new"
            else otree_cli.fit(log, algo=kind, reward="paid")[0]
        )
    policy.save("p.otree")

    def world():
        names = random.sample(["mail", "None", "1"], random.randint(0, 2)) + random.sample(
            range(2, 2 + ids), 2
        )
        actions = {str(name): {"size": random.randint(1, 3)} for name in names}
        return {"reward": random.randint(18, 80), "shop": random.choice("xy")}, actions, str(names[-1])

    live(policy="p.otree", frozen=True).play(120, world)
    report = otree_cli.evaluate(
        policy, "live.db", epsilon=0.3, by="shop", against=otree_cli.new_policy("bilinear")
    )
    assert report.effective_sample_size == pytest.approx(120)
    assert report.estimates["ips"].value == pytest.approx(report.logged.value)
    assert (report.gain_over_logged.value, list(report.segments)) == (pytest.approx(0, abs=0.2), ["x", "y"])
    assert ("positions" in report.notes) == (ids > 100)
    assert "leak" not in [warning.code for warning in report.warnings]


def test_an_actions_feature_that_varies_is_a_column(live):
    def world():
        sale = random.random() < 0.5
        return {}, {"a": {"sale": sale, "size": 1}, "b": {"sale": False}}, "a" if sale else "b"

    live(frozen=True).play(300, world)
    policy, report = otree_cli.fit("live.db", algo="rule")
    assert (report.verdict, list(report.features)) == ("gain", ["action.a.sale"])
    policy.save("p.otree")
    service = live("next.db", policy="p.otree", epsilon=0)
    service.play(40, world)
    assert otree_cli.evaluate(policy, "next.db").estimates["ips"].value == 1
    assert len(service.notices) == 1


@pytest.mark.parametrize("algo", ["rule", "bilinear"])
def test_repeat_users_are_units_and_a_stray_word_is_a_gap(live, algo):
    ages = iter([*range(100), "unknown", *range(199)])

    def world():
        return {"user": {"id": f"u{random.randrange(25)}"}, "age": next(ages), "weight": -1}, "ab", "a"

    live(frozen=True).play(300, world)
    report = otree_cli.fit("live.db", algo=algo)[1]
    assert (report.unit, report.units) == ("user.id", 25)
    assert report.notes["words in age"] == "live.db, event 101: 'age' holds numbers, so 'unknown' is a gap."
    assert algo == "bilinear" or report.features["age"].startswith("numbers")


def test_a_feature_that_settles_the_reward_is_no_leak_since_it_came_first(live):
    def world():
        visitor = random.choice(["a", "b", "bot"])
        return {"visitor": visitor}, "ab", visitor

    live(frozen=True).play(400, world)
    assert otree_cli.fit("live.db", algo="rule")[1].verdict == "gain"
    assert "visitor" not in otree_cli.evaluate(None, "live.db", probability="propensity").left_out


def test_a_refit_keeps_the_served_policys_prices(live, log):
    otree_cli.fit(log, algo="shortlist", action_cost={"mail": 5, "007": 0.01})[0].save("priced.otree")
    service = live(policy="priced.otree", frozen=True)
    service.play(400, lambda: ({}, ("None", "mail"), "mail" if random.random() < 0.8 else "None"))
    policy, report = otree_cli.fit("live.db", algo="rule")
    assert "mail=5" in report.notes["prices"]
    assert report.recommendation.action == "None"
    assert set(policy.predict(pd.DataFrame({"any": [0]}))) == {"None"}
    assert otree_cli.evaluate(None, "live.db", probability="propensity").outcome == "reward net of prices"
    cheaper = otree_cli.fit("live.db", algo="rule", action_cost={"mail": 0.1})[1]
    assert cheaper.recommendation.action == "mail"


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


def test_lists_of_words_are_sets_in_the_service_and_in_its_database(live):
    draws = random.Random(0)

    def world():
        best = draws.choice("ab")
        tags = [f"likes {best}", *(f"n{number}" for number in draws.sample(range(30), 7))]
        return {"tags": draws.sample(tags, 8)}, ("a", "b"), best

    service = live()
    service.play(500, world)
    cases = [world() for _ in range(30)]
    assert all(service.chances(context)[best] > 0.5 for context, _, best in cases)
    for algo in ("bilinear", "shortlist", "auto"):
        policy, _ = otree_cli.fit("live.db", algo=algo)
        assert all(policy.decide(context, actions, epsilon=0)[0] == best for context, actions, best in cases)
    policy.save("fitted.otree")
    fitted = live("other.db", policy="fitted.otree", frozen=True)
    assert all(fitted.chances(context)[best] > 0.5 for context, _, best in cases)
    fitted.rank({"tags": []})
    assert not any("lacks" in notice for notice in fitted.notices)
