"""Allowed actions, where they meet training, file formats and one-row decisions."""

import json
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli

SHORTLIST = {"algo": "shortlist", "settings": {"bits": 12}}
PAYS = {("a|b", "a"): 0.7, ("a|b", "b"): 0.9, ("b|c", "b"): 0.1, ("b|c", "c"): 0.3}


def two_markets(rows):
    """Overall `a` pays most and `c` least. Yet `b` beats `a`, and `c` beats `b`, where both are open."""
    random = np.random.RandomState(0)
    cells = [list(PAYS)[cell] for cell in random.randint(4, size=rows)]
    log = pd.DataFrame(cells, columns=["open", "action"])
    paid = random.random_sample(rows) < [PAYS[cell] for cell in cells]
    return log.assign(noise=random.randint(2, size=rows), reward=1 * paid, propensity=0.5)


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("offset", {}),
        ("offset-forest", {}),
        ("iw", {}),
        ("iw", {"reduction": "all-pairs"}),
        ("iw", {"reduction": "one-against-all"}),
        ("auto", {}),
        ("shortlist", {"bits": 12}),
    ],
    ids=["offset", "offset-forest", "iw", "all-pairs", "one-against-all", "auto", "shortlist"],
)
def test_training_compares_actions_only_where_both_were_allowed(algo, settings):
    policy = otree_cli.fit(two_markets(3000), algo=algo, settings=settings, eligible="open")[0]
    rows = pd.DataFrame({"noise": [0, 1, 0, 1], "open": ["a|b", "a|b", "b|c", "b|c"]})
    assert policy.predict(rows).tolist() == ["b", "b", "c", "c"]


def numbered_offers(rows=300):
    """Action 1 pays most and 3 least. Each row allows two, and logs either."""
    random = np.random.RandomState(0)
    lists = [[[1, 2], [2, 3], [1, 3]][kind] for kind in random.randint(3, size=rows)]
    action = np.array([random.choice(allowed) for allowed in lists])
    reward = 1.2 - 0.3 * action + random.uniform(-0.05, 0.05, rows)
    age = random.randint(18, 80, rows)
    return pd.DataFrame({"age": age, "open": lists, "action": action, "reward": reward.round(3)})


def with_bars(log):
    return log.assign(open=["|".join(map(str, allowed)) for allowed in log.open])


def as_csv(log):
    log.to_csv("log.csv", index=False)
    return "log.csv"


def as_jsonl(log):
    Path("log.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in log.to_dict("records")))
    return "log.jsonl"


def as_parquet(log):
    log.to_parquet("log.parquet")
    return "log.parquet"


SPELLINGS = {
    "lists in a DataFrame": lambda log: log,
    "arrays in a DataFrame": lambda log: log.assign(open=list(map(np.array, log.open))),
    "lists of text in a DataFrame": lambda log: log.assign(open=[list(map(str, ids)) for ids in log.open]),
    "brackets in a DataFrame": lambda log: log.assign(open=list(map(str, log.open))),
    "brackets in a CSV": as_csv,
    "quotes in a CSV": lambda log: as_csv(log.assign(open=[list(map(str, ids)) for ids in log.open])),
    "lists in JSONL": as_jsonl,
    "lists in Parquet": as_parquet,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_list_of_allowed_actions_is_read_as_bars_are(spelling):
    log = numbered_offers()
    options = {"eligible": "open", "propensity": "uniform", **SHORTLIST}
    expected = otree_cli.fit(with_bars(log), **options)[1]
    written = SPELLINGS[spelling](log)
    policy, report = otree_cli.fit(written, **options)
    assert list(report.features) == ["age"]
    assert report.estimates["ips"].value == pytest.approx(expected.estimates["ips"].value)
    assert list(map(int, policy.predict(written))) == list(map(min, log.open))
    value = otree_cli.evaluate(policy, written).estimates["dr"].value
    assert value == pytest.approx(np.mean([1.2 - 0.3 * min(ids) for ids in log.open]), abs=0.02)


@pytest.fixture(scope="module")
def policy():
    return otree_cli.fit(with_bars(numbered_offers()), eligible="open", propensity="uniform", **SHORTLIST)[0]


@pytest.mark.parametrize("cell", [[2, 3], (2, 3), np.array([2, 3]), "[2, 3]"], ids=repr)
def test_decide_reads_a_list_of_allowed_actions(policy, cell):
    assert policy.decide({"age": 30, "open": cell}) == (2, 1.0)


@pytest.mark.parametrize("key", ["Open", "OPEN", " open "])
def test_decide_finds_the_eligibility_column_as_predict_does(policy, key):
    row = {"age": 30, key: "2|3"}
    assert policy.predict(pd.DataFrame([row])).tolist() == [2]
    assert policy.decide(row) == (2, 1.0)


def test_predict_without_the_eligibility_column_warns_as_the_command_does(otree, policy):
    rows = pd.DataFrame({"age": [30]})
    with pytest.warns(UserWarning, match="no column 'open'") as caught:
        assert policy.predict(rows).tolist() == [1]
    policy.save("policy")
    assert str(caught[0].message) in " ".join(otree("predict policy", as_csv(rows)).stderr.split())
    with warnings.catch_warnings(action="error"):
        policy.predict(rows.assign(open="1|2"))


@pytest.mark.parametrize("algo", ["shortlist", "rule"])
def test_a_new_action_is_explored_with_its_true_propensity(log, algo):
    policy = otree_cli.fit(log, algo=algo)[0]
    row = {"age": 20, "city": "Bern", "income": 9}
    drawn = Counter(policy.decide(row, ["mail", "None", "007", "new"], epsilon=0.5) for _ in range(2000))
    assert set(drawn) == {("mail", 0.625), ("None", 0.125), ("007", 0.125), ("new", 0.125)}
    for (_, propensity), count in drawn.items():
        assert count / 2000 == pytest.approx(propensity, abs=0.035)
