"""`predict` refuses a row of totals or of units, as `fit` does, and decides for rows that resemble them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.io import text

NUMBERED = "id,city,age\n1,Oslo,30\n2,Bern,40\n3,Oslo,55\n"
NAMED = "name,city,age\nAnn,Oslo,30\nBob,Bern,40\nCy,Oslo,55\n"


@pytest.fixture(scope="module")
def policy():
    """Its only feature is a category, so no word among numbers can stop it."""
    random = np.random.RandomState(0)
    log = pd.DataFrame(
        {"city": random.choice(["Oslo", "Bern"], 200), "action": random.choice(["a", "b"], 200)}
    )
    log["reward"] = 1 * ((log.city == "Oslo") == (log.action == "a"))
    return otree_cli.fit(log, propensity="uniform", algo="rule")[0]


def predict(policy, content):
    Path("new.csv").write_text(content)
    return policy.predict("new.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NUMBERED + "Total,,125\n", "line 5: with 'Total' in column 'id'.*totals"),
        (NUMBERED + "Yhteensä,,125\n", "line 5.*totals"),
        (NUMBERED + ",,125\n", "line 5.*totals"),
        (NUMBERED + ",Grand total,125\n", "line 5: with 'Grand total'.*totals"),
        (NUMBERED + "Average,,41.7\n", "line 5.*totals"),
        (NUMBERED + "Subtotal,,\n4,Oslo,20\n", "line 5.*totals"),
        (NAMED + "TOTAL:,,\n", "line 5.*totals"),
        (NAMED + "Total,,125\nDi,Oslo,20\n", "line 5.*totals"),
        ("city\nOslo\nBern\nTotal\n", "line 4.*totals"),
        (NUMBERED.replace("age\n", "age\n,,years\n"), "line 2: with 'years'.*units"),
        (NUMBERED.replace("age\n", "age\n,,-\n"), "line 2.*units"),
        ("id,city\nnumber,place\n1,Oslo\n2,Bern\n", "line 2.*units"),
        ("name,city\n(text),(text)\nAnn,Oslo\nBob,Bern\n", "line 2.*units"),
    ],
)
def test_a_row_that_is_no_case_is_refused(policy, content, message):
    with pytest.raises(otree_cli.InputError, match=message):
        predict(policy, content)


def test_a_total_is_found_in_a_later_chunk(policy, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2**12)
    with pytest.raises(otree_cli.InputError, match=r"line 2002.*totals"):
        predict(policy, "city,age\n" + "Oslo,30\n" * 2000 + "Total,60000\n")


@pytest.mark.parametrize(
    "content",
    [
        NAMED + "Total,Oslo,33\n",
        NAMED + "Total,,33\nDi,Oslo,20\n",
        NAMED.replace("Ann,Oslo,30", "Ann,Rome,"),
        NUMBERED + "4,Total,33\n",
        NUMBERED + "4,,33\n",
        NUMBERED.replace("1,Oslo,30", "guest,Oslo,"),
        "id,city\nA17,Rome\n1,Oslo\n2,Bern\n",
        "id,city\n1,Oslo\n2,Bern\n3,\n",
        "city\nOslo\nTotal\nBern\n",
        "city,age\nnull,NA\nOslo,30\nBern,40\n",
        "name,city,age\nAnn,Oslo,30\nBob,Bern,40\nTotal,Oslo,70\n",
    ],
)
def test_an_ordinary_row_is_decided(policy, content):
    assert len(predict(policy, content)) == content.count("\n") - 1
