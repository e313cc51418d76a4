import warnings

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.deciding import single_row


def outcome(policy, frame):
    with warnings.catch_warnings(record=True, action="always") as notices:
        try:
            found = otree_cli.predict(policy, frame)
        except otree_cli.InputError as error:
            return str(error)
    return found.to_dict(), found.dtypes.tolist(), [str(notice.message) for notice in notices]


CHANGES = {
    "none": lambda row: row,
    "a gap": lambda row: row.assign(age=np.nan, city=None),
    "a new category": lambda row: row.assign(city=" OSLO "),
    "a number for a word": lambda row: row.assign(city=7.0),
    "a long id": lambda row: row.assign(city=[2**63]),
    "a number as text": lambda row: row.assign(income="1,5"),
    "a word for a number": lambda row: row.assign(age="old"),
    "an endless number": lambda row: row.assign(age=np.inf),
    "a missing column": lambda row: row.drop(columns="age"),
    "another case": lambda row: row.rename(columns=str.upper),
    "a column twice": lambda row: pd.concat([row, row[["age"]]], axis=1),
    "single precision": lambda row: row.astype({"income": np.float32}),
    "nullable types": lambda row: row.convert_dtypes(),
    "a categorical": lambda row: row.astype({"city": "category"}),
}


@pytest.mark.parametrize("algo", ["auto", "rule", "shortlist", "thompson", "live"])
def test_one_row_gets_what_a_table_of_one_row_does(algo, log, monkeypatch):
    start = {"from_policy": otree_cli.new_policy()} if algo == "live" else {"algo": algo}
    policy = otree_cli.fit(log, **start)[0]
    frames = [change(log[row : row + 1]) for change in CHANGES.values() for row in range(3)]
    quick = [outcome(policy, frame) for frame in frames]
    monkeypatch.setattr(single_row, "_as_mapping", lambda *_: None)
    assert quick == [outcome(policy, frame) for frame in frames]


def test_a_plain_row_needs_no_table_and_still_gets_the_reminder(log, monkeypatch):
    policy = otree_cli.fit(log.assign(reward=np.random.RandomState(0).randint(2, size=len(log))))[0]
    monkeypatch.setattr(single_row, "Prediction", None)
    assert policy.predict(log[:1]).tolist() == [policy.decide(log.iloc[0].to_dict())[0]]
    with pytest.warns(UserWarning, match="it was not recommended"):
        assert otree_cli.predict(policy, log[7:8]).index.tolist() == [7]


def test_decide_takes_an_id_past_64_bits_for_a_category(log):
    ids = {"Oslo": 2**64, "Bern": 2**64 + 1, "Málaga": 7}
    log = log.assign(
        city=log.city.map(ids).astype(str), reward=1 * ((log.city == "Oslo") == (log.action == "mail"))
    )
    policy = otree_cli.fit(log, text="city")[0]
    assert [policy.decide({"age": 30, "income": 9, "city": 2**64 + n})[0] == "mail" for n in (0, 1)] == [
        True,
        False,
    ]
