"""The control group, and what `evaluate DATABASE` says."""

import random
from collections import Counter

import numpy as np
import pytest

import otree_cli
from otree_cli.evaluation.earnings import Decisions, Gap, judged
from otree_cli.io.source import read_table


@pytest.mark.parametrize(("control", "given"), [("c", "c"), ("C", "c"), ("first", "b")])
def test_the_chances_and_the_propensity_are_those_of_the_mixture(live, control, given):
    service = live(control=control, control_share=0.4, frozen=True)
    answers = [service.rank({}, "abc", excludedActions=["a"]) for _ in range(200)]
    expected = {"a": 0, "b": 0.3, "c": 0.3} | {given: 0.7}
    assert {own["id"]: own["probability"] for own in answers[0]["ranking"]} == pytest.approx(expected)
    assert Counter(answer["rewardActionId"] for answer in answers)[given] == pytest.approx(140, abs=22)
    service.wait()
    table = read_table(service.store.path)
    assert table.columns["propensity"] == pytest.approx([expected[name] for name in table.text("action")])


def test_the_first_sentence_says_what_the_service_earns_over_its_control(live, segments, otree):
    service = live(control="c", control_share=0.2, epsilon=0.02)
    service.play(700, segments)
    assert otree_cli.fit("live.db", algo="rule")[1].control == "c"
    service.rank({}, "ab")
    service.wait()
    assert "does not offer 'c'" in service.notices[-1]
    report = otree("evaluate live.db --json")
    assert (report["verdict"], report["baseline"], report["rows"]) == ("gain", "c", 700)
    assert report["baseline_value"] == 0
    assert report["gain"]["value"] == report["value"] == pytest.approx(0.92, abs=0.06)
    assert "1 event(s) are left out" in report["notes"]["no action"]
    first = otree("evaluate live.db").stdout.splitlines()[0]
    assert first.startswith("A gain was shown: the service earns 0.9")
    assert "more an event than its control, 'c' (95% interval" in first
    assert otree_cli.evaluate(None, "live.db").to_json() == report


def test_without_a_control_it_compares_with_the_baseline_or_random_play(live, segments, otree):
    live(epsilon=0.4).play(900, segments)
    at_random = otree_cli.evaluate(None, "live.db")
    with_a = otree_cli.evaluate(None, "live.db", baseline="a")
    assert (at_random.verdict, at_random.baseline_value) == ("gain", pytest.approx(1 / 3, abs=0.05))
    assert "than random play" in at_random.conclusion
    assert with_a.baseline_value == pytest.approx(0.5, abs=0.1)
    priced = otree_cli.evaluate(None, "live.db", baseline="c", action_cost={"a": 2, "b": 2})
    assert priced.conclusion.startswith("A loss was shown")
    assert "offered 'z'. Choose from: a, b, c" in otree("evaluate live.db --baseline z", code=2).stderr
    assert "names 'aa', which is no action" in otree("evaluate live.db --action-cost aa=1", code=2).stderr
    assert "no such file" in otree("evaluate typo.db", code=2).stderr
    for option in ["--by user.segment", "--report r.html", "--epsilon 0", "--drop x"]:
        assert f"{option.split()[0]} does not apply" in otree(f"evaluate live.db {option}", code=2).stderr


def test_a_service_that_never_explores_gets_no_verdict(live, log):
    otree_cli.fit(log, algo="rule")[0].save("p.otree")
    live(policy="p.otree", epsilon=0).play(100, lambda: ({"age": 20}, ("mail", "None"), "mail"))
    earnings = otree_cli.evaluate(None, "live.db")
    assert (earnings.verdict, earnings.gain, earnings.warnings[0].code) == ("withheld", None, "no_overlap")


def test_a_few_events_are_too_few(live, segments):
    live(control="a").play(20, segments)
    earnings = otree_cli.evaluate(None, "live.db")
    assert earnings.verdict == "insufficient_data"
    assert earnings.conclusion.startswith("We cannot tell yet")


def test_a_control_that_no_request_offers_is_named_as_the_cause_and_an_ended_one_can_start_again(live):
    service = live(control="frist")
    service.play(5, lambda: ({}, "ab", "a"))
    service.stop()
    assert "no event had a chance of both" in otree_cli.evaluate(None, "live.db").conclusion
    live(control_share=0).stop()
    assert live(control="a", epsilon=1).chances()["a"] == pytest.approx(0.55)


def test_slots_whose_rewards_go_together_count_as_one_event():
    draws = np.random.RandomState(0)
    is_control = draws.random_sample(400) < 0.1
    own, rival = ~is_control / 0.9, is_control / 0.1
    events = Decisions(
        np.arange(400.0), (draws.random_sample(400) < 0.2) * own * 0.9, own, rival, (own - rival) ** 2
    )
    pages = events.take(np.repeat(np.arange(400), 30))
    assert Gap.of(pages).gain.low == pytest.approx(Gap.of(events).gain.low)
    assert not pages.take(slice(3000)).is_enough


def test_a_share_that_grows_as_times_get_better_shows_no_gain(live):
    """The plain means of the two groups would differ by far."""
    for share, rate in [(0.6, 0.1), (0.1, 0.9)]:
        service = live(control="a", control_share=share, frozen=True)
        for _ in range(500):
            service.reward(service.rank({}, "abcd")["eventId"], float(random.random() < rate))
        service.wait()
        service.stop()
    gain = otree_cli.evaluate(None, "live.db").gain
    assert gain.low < 0 < gain.high
    assert abs(gain.value) < 0.15


@pytest.mark.parametrize(
    ("rate", "factor", "least", "most"), [(0.05, 1, 0, 2), (0.003, 1, 0, 2), (0.05, 2, 36, 40)]
)
def test_looks_seldom_show_a_false_gain_and_mostly_a_true_one(rate, factor, least, most):
    draws = np.random.RandomState(0)
    shown = 0
    for _ in range(40):
        is_control = draws.random_sample(10_000) < 0.1
        rewards = (draws.random_sample(10_000) < np.where(is_control, rate, factor * rate)).astype(float)
        own, rival = ~is_control / 0.9, is_control / 0.1
        decisions = Decisions(np.arange(10_000.0), rewards, own, rival, (own - rival) ** 2)
        looks = (decisions.take(slice(rows)) for rows in range(1000, 10_001, 1000))
        shown += any(judged(look, Gap.of(look).gain)[0] == "gain" for look in looks)
    assert least <= shown <= most
