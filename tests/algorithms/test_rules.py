import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd

import otree_cli
from otree_cli.algorithms.rule.policy import Leaf, Rule, Split
from otree_cli.reports.explanation import rule_lines


def in_sqlite(policy, rows):
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("rows", database, index=False)
        return [action for (action,) in database.execute(f"SELECT {otree_cli.explain(policy).sql} FROM rows")]


def test_a_planted_rule_is_found_in_the_users_words(fitted, campaign):
    policy, report = fitted["rule"]
    assert report.verdict == "gain"
    assert (policy.predict(campaign) == campaign.best).mean() > 0.98
    assert sorted(otree_cli.explain(policy).rule.to_numpy().tolist()) == [
        ["age <= 50 and city is 'Oslo'", "letter"],
        ["age <= 50 and city is not 'Oslo'", "none"],
        ["age > 50", "call"],
    ]


def test_a_rule_that_no_single_split_shows_is_found():
    random = np.random.RandomState(0)
    X = random.normal(size=(2000, 5))
    actions = random.randint(2, size=2000)
    best = (X[:, 1] > 0) ^ (X[:, 3] > 0)
    rewards = random.random_sample(2000) < np.where(actions == best, 0.7, 0.3)
    assert (otree_cli.RulePolicy(random_state=0).fit(X, actions, rewards).predict(X) == best).mean() > 0.95


def test_a_gap_can_be_the_whole_rule(log):
    log["income"] = log.income.where(log.age < 45)
    policy, _ = otree_cli.fit(log, algo="rule", drop="age")
    lines = dict(otree_cli.explain(policy).rule.to_numpy())
    assert lines == {"income is known": "mail", "income is missing": "None"}
    rows = pd.DataFrame({"income": [1e9, -5, np.nan], "city": "Oslo"})
    assert in_sqlite(policy, rows) == policy.predict(rows).tolist() == ["mail", "mail", "None"]


def test_noise_gives_one_leaf():
    random = np.random.RandomState(0)
    single = 0
    for seed in range(20):
        X = random.normal(size=(600, 4))
        rewards = random.random_sample(600) < 0.3 + 0.3 * (X[:, 0] > 0)
        rule = otree_cli.RulePolicy(random_state=seed).fit(X, random.randint(2, size=600), rewards)
        single += len(np.unique(rule.decision_function(X), axis=0)) == 1
    assert single >= 18


def test_fit_says_how_much_a_rule_keeps(fitted):
    rule = fitted["auto"][1].rule
    assert 0.85 < rule.share_kept < 1.3
    assert ("age > 50", "call") in rule.lines


def test_a_rule_that_no_fold_found_is_called_untested(fitted):
    report = fitted["rule"][1]
    untested = replace(report, verdict="no_gain", gain=report.gain.times(0), rows_needed=None)
    assert "none tested it" in untested.conclusion
    assert "does just that" in replace(untested, action_shares={report.baseline: 1}).conclusion


def test_a_line_drops_what_it_implies(fitted):
    policy = fitted["rule"][0]
    age = [column.name for column in policy._decider.schema.encoder.columns].index("age")
    a, b, c = map(Leaf, np.eye(3))
    rule = Rule(Split(age, 50.0, (), True, Split(age, 30.0, (), True, a, b), c), 3)
    lines = [when for when, _ in rule_lines(rule, policy._decider.schema.encoder, "abc")]
    assert lines == ["age <= 30", "age <= 50 and age > 30", "age > 50"]


def test_the_sql_follows_dates_words_and_allowed_actions():
    random = np.random.RandomState(0)
    rows = 1500
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.randint(300, size=rows), "D")
    words = ["Refund!", "late", "parcel", "thanks", "refunds", "hello", "box", "my", "is", "order", "wrong"]
    notes = pd.Series([" ".join(random.choice(words, 4)) for _ in range(rows)])
    log = pd.DataFrame({"day": days.strftime("%Y-%m-%d"), "note": notes})
    log["open"] = "a|b|c"
    log["action"] = random.choice(list("abc"), rows)
    best = np.where(days.day_of_week >= 5, "a", np.where(notes.str.contains("Refund!"), "b", "c"))
    log["reward"] = 1 * (log.action == best)
    policy, _ = otree_cli.fit(log, algo="rule", propensity="uniform", eligible="open", time="none")
    assert (policy.predict(log) == best).all()
    log["open"] = random.choice(["a|b|c", "b | c", "a", "c|a"], rows)
    log.loc[:30, "day"] = None
    log.loc[20:50, "note"] = None
    assert in_sqlite(policy, log) == policy.predict(log).tolist()
