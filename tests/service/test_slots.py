import itertools
import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import otree_cli
from otree_cli.io.formats.request import Request
from otree_cli.io.formats.slots import decision_after
from otree_cli.io.source import read_table

SLOTS = {"top": "a", "side": "b"}


def play(service, pages):
    """In the top slot the user's own segment pays, and at the side `d` does."""
    for number in range(pages):
        segment = random.choice("bc")
        event, page = service.page(SLOTS, {"segment": segment})
        service.reward_slots(event, {"top": int(page["top"] == segment), "side": int(page["side"] == "d")})
        if number % 20 == 19:
            service.wait()


@pytest.mark.slow
def test_each_slot_learns_its_own_best_and_is_a_row_of_the_log(live, otree):
    service = live(epsilon=0.2, control="first", control_share=0.2)
    play(service, 400)
    pages = Counter(tuple(service.page(SLOTS, {"segment": "c"})[1].values()) for _ in range(40))
    assert pages.most_common(1)[0][0] == ("c", "d")
    assert all(top != side for top, side in pages)
    assert service.health == {"ranked": 440, "pending": 40, "late": 0, "learned": 400}

    earnings = otree_cli.evaluate(None, "live.db")
    assert (earnings.verdict, earnings.rows, earnings.units, earnings.baseline_value) == ("gain", 800, 400, 0)
    policy, report = otree_cli.fit("live.db")
    assert (report.verdict, report.rows, report.unit, report.units) == ("gain", 800, "event_id", 400)
    assert report.features.keys() == {"segment", "slot"}
    otree("admin export live.db --out log.csv")
    for log, algo in [("log.csv", "auto"), ("live.db", "thompson"), ("live.db", "bilinear")]:
        report = otree_cli.fit(log, algo=algo)[1]
        assert (report.verdict, report.unit, report.baseline) == ("gain", "event_id", "logged")
        assert report.features.keys() <= {"segment", "slot", "all"}
    policy.save("p.otree")
    fitted = live("next.db", policy="p.otree", epsilon=0)
    assert fitted.page(SLOTS, {"segment": "b"})[1] == {"top": "b", "side": "d"}


def test_a_page_goes_to_the_control_whole_and_its_propensities_multiply_to_its_chance(live):
    service = live(frozen=True, control="first", control_share=0.5)
    pages = [tuple(service.page(SLOTS, actions="abc")[1].values()) for _ in range(200)]
    service.wait()
    propensities = read_table(service.store.path).columns["propensity"].reshape(-1, 2)
    expected = [0.5 / 6 + 0.5 * (page == ("a", "b")) for page in pages]
    assert list(map(math.prod, propensities)) == pytest.approx(expected)
    assert pages.count(("a", "b")) == pytest.approx(200 * 7 / 12, abs=22)


def test_an_early_slot_leaves_what_later_ones_need(live):
    service = live(frozen=True)
    narrow = {"excludedActions": ["a", "d"], "features": [{"size": "small"}]}
    slots = {"1": "a", "2": narrow | {"baselineAction": "b"}, "3": narrow | {"baselineAction": "c"}}
    pages = {"".join(service.page(slots)[1].values()) for _ in range(40)}
    assert pages == {"abc", "acb", "dbc", "dcb"}
    service.wait()
    table = read_table(service.store.path)
    assert table.columns["propensity"][:3].tolist() == [0.5, 0.5, 1]
    assert table.text("slot.size")[:3].tolist() == ["", "small", "small"]


@given(st.lists(st.sets(st.sampled_from("abcde")), min_size=2, max_size=4))
def test_a_slot_may_take_just_the_actions_with_which_the_page_can_be_filled(exclusions):
    slots = [
        {"id": baseline, "excludedActions": list(excluded - {baseline})}
        for baseline, excluded in zip("abcd", exclusions, strict=False)
    ]
    pages = itertools.permutations("abcde", len(slots))
    possible = (p for p in pages if all(a not in s["excludedActions"] for a, s in zip(p, slots, strict=True)))
    request = Request({"actions": [{"id": name} for name in "abcde"], "slots": slots})
    assert set(decision_after(request, []).menu.ids) == {page[0] for page in possible}


def test_a_deferred_page_keeps_its_early_reward_and_its_answer(live):
    service = live()
    first = service.page(SLOTS, eventId="e", deferActivation=True)
    service.reward_slots("e", {"side": 2})
    service.wait()
    assert service.send("/personalizer/v1.1-preview.3/multislot/events/e/activate")[0] == 204
    service.wait()
    assert service.page(SLOTS, eventId="e", deferActivation=True) == first
    assert read_table(service.store.path).columns["reward"].tolist() == [0, 2]


def test_a_bad_request_for_slots_names_its_cause_and_changes_nothing(live):
    service = live()
    service.page(SLOTS, eventId="page")
    service.rank(eventId="single")
    actions = [{"id": "a"}, {"id": "b"}]
    slot = {"id": "top", "baselineAction": "a"}

    def rank(*slots, **more):
        return "multislot/rank", {"actions": actions, "slots": slots, **more}

    def reward(event, *slots):
        return f"multislot/events/{event}/reward", {"reward": [{"slotId": n, "value": 1} for n in slots]}

    for (path, body), cause in [
        (rank(), "slots: List should have at least 1"),
        (rank(*[slot] * 51), "at most 50"),
        (rank({"id": "top"}), "baselineAction: Field required"),
        (rank(slot, slot | {"baselineAction": "b"}), "'top' twice"),
        (rank(slot, slot | {"id": "TOP"}), "differ only in spelling"),
        (rank(slot, slot | {"id": "side"}), "'a' is the baselineAction of two slots"),
        (rank(slot | {"baselineAction": "z"}), "is no action or is excluded"),
        (rank(slot | {"excludedActions": ["a"]}), "is no action or is excluded"),
        (rank(slot, excludedActions=["a"]), "is no action or is excluded"),
        (rank(slot | {"features": [{"x": float("nan")}]}), "not a finite number"),
        (("rank", rank(slot)[1]), "routes under /multislot"),
        (reward("page", "top", "sid"), "Did you mean 'side'"),
        (reward("single", "top"), "has no slots"),
        (("events/page/reward", {"value": 1}), "has slots"),
    ]:
        status, answer = service.send(path, body)
        assert (status, cause in answer["error"]["message"]) == (400, True), answer
    assert service.health["ranked"] == 2
    assert service.store.scalar("SELECT count(*) FROM rewards") == 0
