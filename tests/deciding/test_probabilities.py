"""A policy's tables of scores and probabilities."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli import InputError

LISTS = ["mail|None|007", "mail|None", "None|007", "007"]


@pytest.fixture
def rows(log):
    """Sorted, so that the index is out of order."""
    return log[["age", "city", "income"]][:12].assign(open=LISTS * 3).sort_values("age")


def test_scores_keep_the_index(log, rows):
    policy = otree_cli.fit(log, algo="shortlist", settings={"bits": 12})[0]
    scores = policy.scores(rows)
    assert scores.index.tolist() == rows.index.tolist()
    pd.testing.assert_frame_equal(scores.sort_index(), policy.scores(rows.sort_index()))


@pytest.mark.parametrize(
    "algo", ["auto", "offset", "rule", "shortlist", "epsilon-greedy", "squarecb", "lints"]
)
def test_probabilities_are_the_chances_that_decide_gives(log, rows, algo):
    policy = otree_cli.fit(log[:180].assign(open=LISTS[0]), algo=algo, eligible="open")[0]
    allowed = np.array([[action in cell.split("|") for action in policy.actions] for cell in rows.open])
    for epsilon in (0, 0.3, 1):
        table = policy.probabilities(rows, epsilon)
        assert table.columns.tolist() == [f"probability_{action}" for action in policy.actions]
        assert table.index.tolist() == rows.index.tolist()
        assert table.sum(axis=1).tolist() == pytest.approx([1] * len(rows))
        assert not table.to_numpy()[~allowed].any()
        least = epsilon * allowed / allowed.sum(axis=1, keepdims=True)
        assert (table.to_numpy() >= least - 1e-9).all()
        for label, row in rows.to_dict("index").items():
            for action, chance in {policy.decide(row, epsilon=epsilon) for _ in range(8)}:
                assert table.loc[label, f"probability_{action}"] == pytest.approx(chance)


def test_decide_draws_as_often_as_the_probabilities_say(log):
    policy = otree_cli.fit(log, algo="squarecb")[0]
    row = {"age": 45, "city": "Bern", "income": 900}
    expected = policy.probabilities(pd.DataFrame([row]), 0.3).iloc[0].to_dict()
    drawn = Counter(policy.decide(row, epsilon=0.3)[0] for _ in range(1500))
    shares = {f"probability_{action}": count / 1500 for action, count in drawn.items()}
    assert shares == pytest.approx(expected, abs=0.04)


def test_without_epsilon_a_greedy_policy_is_certain_of_what_it_predicts(log):
    policy = otree_cli.fit(log, algo="shortlist", settings={"bits": 12})[0]
    table = policy.probabilities(log)
    assert (table.max(axis=1) == 1).all()
    assert table.idxmax(axis=1).tolist() == [f"probability_{action}" for action in policy.predict(log)]
    with pytest.raises(InputError, match="epsilon"):
        policy.probabilities(log, 1.5)
