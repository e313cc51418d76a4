"""Compact dates, a date's age or day, and the features of the log's own time."""

import re
import time

import numpy as np
import pandas as pd
import pytest

from otree_cli import evaluate, fit, load_policy
from otree_cli.deciding.ranking import Ranker, Round
from otree_cli.features.dates import read_dates
from otree_cli.features.derived import Derived
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.selection import LeftOut, Selection, select_features
from otree_cli.features.times import read_log_time
from otree_cli.io.formats.request import Request
from otree_cli.io.frames import from_frame
from otree_cli.logs.structure import read_times
from otree_cli.storage.migrations import upgrade

ROWS = 1500
MOMENTS = pd.Timestamp("2024-01-06") + pd.to_timedelta(np.arange(ROWS) * 9001, "s")
SATURDAY, TUESDAY = "2025-03-08", "2025-03-11"
COMPACT = {"%Y%m%d": "D", "%Y%m%d%H": "h", "%Y%m%d%H%M": "min", "%Y%m%d%H%M%S": "s"}


def trial(suits_gift, **columns):
    random = np.random.RandomState(0)
    action = random.choice(["gift", "plain"], ROWS)
    reward = random.random_sample(ROWS) < np.where(suits_gift == (action == "gift"), 0.8, 0.2)
    return pd.DataFrame({**columns, "action": action, "reward": 1 * reward, "propensity": 0.5})


def weekends(**columns):
    return trial(MOMENTS.day_of_week >= 5, **{"sent_at": MOMENTS, **columns})


def newcomers():
    """A gift suits those who joined in the last 60 days."""
    ages = np.random.RandomState(1).randint(200, size=ROWS)
    return trial(ages < 60, sent_at=MOMENTS, joined=MOMENTS - pd.to_timedelta(ages, "D"))


def table_of(**columns):
    return from_frame(pd.DataFrame(columns))


def codes(report):
    return {warning.code for warning in report.warnings}


def at(monkeypatch, date):
    monkeypatch.setattr(time, "time", lambda: pd.Timestamp(date).timestamp())


@pytest.mark.parametrize("kind", [int, float, str])
@pytest.mark.parametrize("form", COMPACT)
@pytest.mark.parametrize("name", ["paid_on", "renewal"])
def test_compact_dates_are_read_as_iso_dates_are(name, form, kind):
    compact = table_of(**{name: MOMENTS.strftime(form).astype(kind)})
    iso = table_of(**{name: MOMENTS.floor(COMPACT[form])})
    assert read_times(compact, name).tolist() == read_times(iso, name).tolist()
    for selection in (Selection(), Selection([name])):
        one, other = (select_features(table, selection, ())[0] for table in (compact, iso))
        assert np.array_equal(*(fit_encoder(features).encode(features) for features in (one, other)))


def test_compact_dates_may_have_gaps_and_a_clock_but_no_impossible_day():
    seconds = read_dates(table_of(day=["20240106", "NA", "0", "99991231"]), "day")[0]
    assert np.isnan(seconds).tolist() == [False, True, True, True]
    clocked = table_of(day=["20240106T010000Z", "20240107 0100"])
    assert (read_dates(clocked, "day")[0] - seconds[0]).tolist() == [3600, 90_000]
    broken = table_of(day=[*range(20240220, 20240231)])
    assert select_features(broken, Selection(), ())[1] == {"day": LeftOut.BROKEN_DATES}


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y%m%d"])
def test_dates_that_a_format_types_as_text_are_dates(form):
    table = table_of(paid_on=pd.Categorical(MOMENTS.strftime(form)))
    assert "paid_on (day)" in select_features(table, Selection(), ())[0].columns
    assert not select_features(table, Selection(text=["paid_on"]), ())[0].derived


def test_a_streams_first_day_does_not_rule_out_other_weekdays():
    first = table_of(day=["2024-01-06"] * 50)
    assert [read_log_time(first, "day", size).reading.parts for size in (1, 30)] == [(), ("weekday",)]


def test_numbers_that_only_look_like_compact_dates_are_not():
    random = np.random.RandomState(0)
    table = table_of(
        budget=random.randint(20_200_101, 20_241_231, ROWS),
        price=random.choice([19_990_101, 20_100_505], ROWS),
        shop=random.randint(20_240_101, 20_240_129, ROWS),
        ticket_id=MOMENTS.strftime("%Y%m%d%H").astype(int),
        seen_at=2_024_010_600 + 7 * np.arange(ROWS),
    )
    features, left_out = select_features(table, Selection(), ())
    assert {"budget", "price", "shop"} < features.columns.keys()
    assert left_out == {"ticket_id": LeftOut.ID}
    assert features.derived[0].seconds(table.take(np.arange(1)), "seen_at").tolist() == [2_024_010_600]


def test_an_earlier_releases_policy_goes_on_reading_seconds():
    stored = {"type": "derived", "column": "at", "kind": "date", "parts": ("month",), "version": 1}
    content = {"encoder": {"derived": (stored,)}, "model": {"type": "rule"}, "fingerprint": {"rows": 0}}
    (fields,) = upgrade(content, 3)["encoder"]["derived"]
    derived = Derived(**{key: value for key, value in fields.items() if key != "type"})
    assert derived.seconds(table_of(at=[2024010612]), "at").tolist() == [2024010612]


@pytest.mark.parametrize("algo", ["rule", "shortlist"])
def test_a_date_counts_by_its_age_at_the_rows_time_or_at_present(algo, monkeypatch):
    policy, report = fit(newcomers(), algo=algo)
    assert report.features["joined"] == "dates, by weekday, hour, age in days"
    policy.save("p.otree")
    policy = load_policy("p.otree")
    later = pd.DataFrame({"joined": ["2026-05-25", "2025-12-01"], "sent_at": "2026-06-01"})
    assert policy.predict(later).tolist() == ["gift", "plain"]
    at(monkeypatch, "2026-06-01")
    assert [policy.decide({"joined": day}, epsilon=0)[0] for day in later.joined] == ["gift", "plain"]


def test_with_no_time_a_date_counts_as_a_day_and_is_shown_as_a_date(otree):
    joined = pd.Timestamp("2025-01-01") + pd.to_timedelta(
        np.random.RandomState(1).randint(800, size=ROWS), "D"
    )
    policy = fit(trial(joined > "2026-06-30", joined=joined), algo="rule", settings={"max_depth": 1})[0]
    policy.save("p.otree")
    text = " ".join(otree("explain p.otree").output.split())
    assert re.search(r"joined > 2026-0(6-[23]|7-0)\d", text)
    assert re.search(r"joined averages 2026-\d\d-\d\d \(others 2025-\d\d-\d\d\)", text)


@pytest.mark.parametrize("algo", ["rule", "shortlist"])
def test_the_time_gives_its_weekday_and_hour_and_may_be_absent_later(algo, otree, monkeypatch):
    weekends(sent_at=MOMENTS.strftime("%Y%m%d%H")).to_csv("log.csv", index=False)
    policy, report = fit("log.csv", algo=algo)
    assert (report.time, report.verdict) == ("sent_at", "gain")
    assert report.features == {"sent_at": "the time, by weekday, hour"}
    assert policy.predict(pd.DataFrame({"sent_at": [2025030812, 20250311]})).tolist() == ["gift", "plain"]
    policy.save("p.otree")
    pd.DataFrame({"id": range(20)}).to_csv("new.csv", index=False)
    for date, action in ((SATURDAY, "gift"), (TUESDAY, "plain")):
        at(monkeypatch, date)
        assert policy.decide({}, epsilon=0)[0] == action
        result = otree("predict p.otree new.csv")
        assert result.stdout.count(action) == 20
        assert result.output.count("taken to be the present") == 1
    assert "the present" not in otree("predict p.otree log.csv").output


@pytest.mark.parametrize(
    ("sent_at", "options"),
    [
        (MOMENTS, {"drop": ["SENT_AT"]}),
        (MOMENTS, {"features": ["size"]}),
        (np.arange(ROWS), {"time": "sent_at"}),
        (MOMENTS.strftime("%H:%M"), {}),
    ],
)
def test_the_time_gives_no_features_if_it_is_unwanted_or_has_no_dates(sent_at, options):
    report = fit(weekends(sent_at=sent_at, size=np.arange(ROWS) % 5), algo="rule", **options)[1]
    assert (report.time, list(report.features)) == ("sent_at", ["size"])


def test_a_request_is_decided_and_learned_at_its_own_time(monkeypatch):
    notices = []
    ranker = Ranker(fit(weekends(), algo="shortlist")[0]._decider, notices.append)
    actions = [{"id": "gift"}, {"id": "plain"}]
    bare = Request({"contextFeatures": [], "actions": actions})
    dated = Request({"contextFeatures": [{"Sent_At": TUESDAY}], "actions": actions})
    at(monkeypatch, SATURDAY)
    assert [ranker.rank(request).scores.argmax() for request in (bare, dated)] == [0, 1]
    tuesday = pd.Timestamp(TUESDAY).timestamp()
    rounds = [Round(bare, action, float(action == "gift"), 0.5, tuesday) for action in ("gift", "plain")]
    ranker.learn(rounds * 300)
    assert ranker.rank(dated).scores.argmax() == 0
    assert not notices


@pytest.mark.parametrize("algo", ["rule", "shortlist", "offset"])
def test_a_training_log_is_known_without_its_time(algo):
    log = newcomers()
    log["joined"] = log.joined.astype("datetime64[s]").astype(int) / 7e9  # An age would need the time.
    policy = fit(log, algo=algo)[0]
    assert "training_log" in codes(evaluate(policy, log))
    report = evaluate(policy, log.drop(columns="sent_at"))
    assert "training_log" in codes(report)
    assert "the present" in report.notes["present"]
    assert "training_log" not in codes(evaluate(policy, log.assign(action=log.action.to_numpy()[::-1])))


def test_nights_without_sales_are_no_leak():
    log = weekends()
    report = fit(log.assign(reward=log.reward * (MOMENTS.hour > 5)), algo="rule")[1]
    assert (report.verdict, codes(report)) == ("gain", set())


def test_a_drifting_split_is_still_called_so():
    share = np.where(np.arange(ROWS) < ROWS / 2, 0.2, 0.8)
    action = np.where(np.random.RandomState(2).random_sample(ROWS) < share, "gift", "plain")
    assert "drifting_split" in codes(fit(newcomers().assign(action=action), algo="rule")[1])


def test_rows_are_still_identical_at_different_times():
    people = np.random.RandomState(3).randint(300, size=ROWS)
    log = weekends(height=np.sqrt(people)).assign(action=np.where(people % 2, "gift", "plain"))
    assert "one unit" in fit(log, algo="rule", time="sent_at")[1].notes["unit"]
