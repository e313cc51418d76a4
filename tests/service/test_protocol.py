import asyncio
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from otree_cli.features.columns import read_labels
from otree_cli.io.source import Input
from otree_cli.io.spelling import tidy
from otree_cli.io.table import Dialect
from otree_cli.logs.eligibility import split_actions

TWO = [{"id": "a", "features": []}, {"id": "b", "features": []}]


def nested(depth):
    return {"x": nested(depth - 1)} if depth else 1


def with_context(context):
    return {"actions": TWO, "contextFeatures": [context]}


BAD_RANKS = [
    (b"", 400, "Invalid JSON"),
    (b'{"actions": [', 400, "Invalid JSON"),
    (b'{"actions": [{"id": "\xff"}]}', 400, "Invalid JSON"),
    (b'{"actions": [{"id": "\\ud800"}]}', 400, "Invalid JSON"),
    (b'{"actions": [{"id": "a", "features": [{"x": ' + b"[" * 100_000, 400, "nested past the limit of 50"),
    ([], 400, "The body"),
    ({}, 400, "actions: Field required"),
    ({"actions": []}, 400, "at least 1"),
    ({"actions": [{"id": str(n)} for n in range(1001)]}, 400, "at most 1000"),
    ({"actions": [{"id": 7}]}, 400, "actions.0.id"),
    ({"actions": [{"id": "x" * 257}]}, 400, "at most 256"),
    ({"actions": [{"id": " "}]}, 400, "blank"),
    ({"actions": [{"id": "a\nb"}]}, 400, "control character"),
    ({"actions": [{"id": "a"}, {"id": "a"}]}, 400, "'a' twice"),
    ({"actions": [{"id": "a"}, {"id": "A"}]}, 400, "'a' and 'A' differ only in spelling"),
    ({"actions": [{"id": "a", "features": [{"_size": 1e31}]}]}, 400, "The action 'a': '_size' is infinite"),
    ({"actions": TWO, "excludedActions": ["a", "b"]}, 400, "leaves no action"),
    ({"actions": TWO, "excludedActions": ["A"]}, 400, "has 'A', and the action's id is 'a'"),
    ({"actions": TWO, "contextfeatures": []}, 400, "Did you mean 'contextFeatures'"),
    ({"actions": TWO, "contextFeatures": {"age": 3}}, 400, "contextFeatures"),
    ({"actions": TWO, "deferActivation": "no"}, 400, "deferActivation"),
    ({"actions": TWO, "eventId": ""}, 400, "eventId"),
    (with_context({"age": float("nan")}), 400, "'age' is not a finite number"),
    (with_context({"age": 10**400}), 400, "'age' is infinite"),
    (with_context(nested(60)), 400, "nested past the limit of 50"),
    (with_context(nested(51)), 400, "nested past the limit of 50"),
    ({"actions": [{"id": "a", "features": [nested(51)]}]}, 400, "nested past the limit of 50"),
    (with_context({"_text": "w " * 5001}), 400, "limit of 5,000"),
    (
        with_context({"x": [1] * 5000}) | {"actions": [{"id": "a", "features": [{"y": [1] * 2000}]}]},
        400,
        "pairs",
    ),
    (with_context({"x": "y" * 2**20}), 413, "1,048,576 bytes"),
]


def test_a_bad_request_names_its_cause_and_changes_nothing(live):
    service = live()
    event = service.rank()["eventId"]
    before = (service.health, service.store.events.find(event))
    values = ["1", True, None, float("nan"), float("inf"), 1e16]
    cases = [
        *(("rank", *case) for case in BAD_RANKS),
        *((f"events/{event}/reward", {"value": value}, 400, "value") for value in values),
        ("events/other/reward", {"value": 1}, 404, "no event 'other'"),
        ("events/other/activate", b"", 404, "no event 'other'"),
        ("evaluations", {}, 404, "no route POST"),
        ("/health", {}, 405, "GET /health"),
    ]
    for path, body, status, cause in cases:
        found, answer = service.send(path, body)
        assert (found, answer.keys(), answer["error"].keys()) == (status, {"error"}, {"code", "message"}), (
            cause
        )
        assert cause in answer["error"]["message"]
    assert (service.health, service.store.events.find(event)) == before


@pytest.mark.parametrize("algo", ["thompson", "bilinear"])
def test_the_answer_has_every_action_with_its_true_chance(live, segments, algo):
    """`d` is new. `bilinear` gives it the floor, and `thompson` more, for its doubt."""
    service = live(algo=algo)
    assert service.chances(actions="abc") == pytest.approx(dict.fromkeys("abc", 1 / 3))
    service.play(200, segments)
    answers = [
        service.rank({"user": {"segment": "b"}}, "abcd", excludedActions=["a", "z"]) for _ in range(400)
    ]
    new = next(own["probability"] for own in answers[0]["ranking"] if own["id"] == "d")
    assert new == pytest.approx(0.1) if algo == "bilinear" else 0.1 <= new <= 0.45
    expected = {"b": 0.9 - new, "c": 0.1, "d": new}
    for answer in answers:
        assert answer["ranking"][0]["id"] == answer["rewardActionId"]
        assert answer["ranking"][-1] == {"id": "a", "probability": 0}
        chances = {own["id"]: own["probability"] for own in answer["ranking"]}
        assert chances == pytest.approx({"a": 0} | expected)
    played = Counter(answer["rewardActionId"] for answer in answers)
    assert played == pytest.approx({name: 400 * chance for name, chance in expected.items()}, abs=25)
    assert len({answer["eventId"] for answer in answers}) == 400


def test_a_retry_gets_the_same_answer_even_in_one_batch(live):
    service = live()
    request = {"actions": [{"id": str(n)} for n in range(50)], "eventId": "order/1 é"}

    async def at_once():
        return await asyncio.gather(*(service.call("rank", own) for own in [request, request, {}, request]))

    first, second, bad, third = service.runner.run(at_once())
    assert (first[0], bad[0]) == (201, 400)
    assert (
        first == second == third == service.send("/personalizer/rank", request | {"deferActivation": False})
    )
    service.reward("order%2F1%20%C3%A9")
    status, answer = service.send("rank", request | {"actions": TWO})
    assert (status, service.health["ranked"]) == (409, 1)
    assert "belongs to another request" in answer["error"]["message"]


def test_without_a_key_no_web_page_or_proxy_can_post(live):
    service = live()
    event = service.rank(deferActivation=True)["eventId"]
    posts = {
        "rank": {"actions": TWO},
        f"events/{event}/reward": {"value": 1},
        f"events/{event}/activate": b"",
    }
    for path, body in posts.items():
        for headers in [
            {"origin": "https://pages.example"},
            {"origin": "null"},
            {"host": "rebound.example:8000"},
            {"x_forwarded_for": "203.0.113.7"},
            {"forwarded": "for=203.0.113.7"},
            {"x_real_ip": "203.0.113.7"},
            {"version": "1.0"},
        ]:
            assert service.send(path, body, **headers)[0] == 403
        for kind in ["text/plain", "application/x-www-form-urlencoded", None] if body else []:
            assert service.send(path, body, content_type=kind)[0] == 415
    assert service.health == {"ranked": 1, "pending": 0, "late": 0, "learned": 0}
    for host in ["localhost:8000", "[::1]:8000", "127.0.0.1"]:
        assert service.send("rank", posts["rank"], host=host)[0] == 201


def test_with_a_key_all_but_health_need_it(live):
    service = live(keys=["old", "sésame"])
    for path in ["rank", "events/1/reward", "events/1/activate"]:
        for key in [None, "", "sesame", "sésame!"]:
            assert service.send(path, {"actions": TWO}, ocp_apim_subscription_key=key)[0] == 401
    assert (
        service.send("rank", {"actions": TWO}, ocp_apim_subscription_key="sésame", host="bandit.example")[0]
        == 201
    )
    assert service.health["ranked"] == 1
    assert service.send("/metrics", method="GET")[0] == 401
    assert service.send("/metrics", method="GET", authorization="Bearer old")[0] == 200


@pytest.mark.parametrize("version", ["", "/v1.0", "/v1.1-preview.1", "/v1.1-preview.3"])
def test_each_version_of_the_protocol_is_served(live, version):
    service = live()
    assert service.send(f"/personalizer{version}/rank", {"actions": TWO, "eventId": "e"})[0] == 201
    assert service.send(f"/personalizer{version}/events/e/reward", {"value": 1})[0] == 204


KEYS = st.sampled_from(["", " ", "x", "X", "action", "Reward", "_text", "_multi", "x.0", "é"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2)
)
OBJECTS = st.lists(st.dictionaries(KEYS, VALUES, max_size=3), max_size=2)
IDS = st.text(" |[]\"'\\,=?1aé", min_size=1, max_size=4)


@pytest.mark.parametrize("algo", ["auto", "bilinear", "shortlist"])
def test_whatever_is_accepted_is_learned_and_comes_back_from_the_log(live, algo):
    service = live(algo=algo)
    answers = []

    @settings(max_examples=60)
    @example([], {"\\": []})
    @example([], {"a||": [], "b": []})
    @given(OBJECTS, st.dictionaries(IDS, OBJECTS, min_size=1, max_size=3))
    def send(context, actions):
        listed = [{"id": name, "features": own} for name, own in actions.items()]
        status, answer = service.send("rank", {"contextFeatures": context, "actions": listed})
        assert status in (201, 400)
        if status == 201:
            answers.append(answer)
            service.wait()

    send()
    assert service.health["learned"] == len(answers) > 20
    (own,) = Input("live.db", Dialect(own_actions=True)).chunks()
    (table,) = Input("live.db", Dialect()).chunks()
    assert len(own) == len(table) == len(answers)
    logged = read_labels(table, "action")
    for answer, code, cell in zip(answers, logged.codes, table.text("eligible").tolist(), strict=True):
        assert logged.names[code] == tidy(answer["rewardActionId"])
        assert set(split_actions(cell, logged.names)) == {tidy(each["id"]) for each in answer["ranking"]}
