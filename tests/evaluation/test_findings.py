"""A report says one of three things, and each of its sentences is true."""

from pathlib import Path

import numpy as np
import pytest

import otree_cli
from benchmarks.misleading_logs import people


def trial(rows, lift, **columns):
    random = np.random.RandomState(0)
    log = people(rows, random)[["region", "action"]]
    return log.assign(reward=1 * (random.random_sample(rows) < 0.4 + lift * (log.action == "b")), **columns)


def report_on(log, **options):
    return otree_cli.fit(log, propensity="uniform", algo="rule", **options)[1]


@pytest.mark.parametrize(
    ("rows", "lift", "options", "finding", "words"),
    [
        (3000, 0.1, {}, "better", "choose 'b' for everyone"),
        (3000, -0.1, {}, "no_better", "choose 'a' for everyone"),
        (20_000, 0, {"min_effect": 0.05}, "no_better", "No change is worth making"),
        (600, 0.02, {}, "cannot_tell", "We cannot tell yet whether 'b' beats 'a'. A test of about"),
        (14, 0.1, {}, "cannot_tell", "too little to tell yet"),
    ],
)
def test_three_findings(rows, lift, options, finding, words):
    report = report_on(trial(rows, lift), **options)
    assert report.to_json()["finding"] == finding
    assert words in report.conclusion


def test_the_rows_that_would_tell_are_those_of_a_power_calculation():
    report = report_on(trial(600, 0.02))
    effect = report.control_effects["b"].value
    size = effect if effect > 0.005 else 0.005 - min(effect, 0)
    assert report.rows_needed == pytest.approx(4 * 2.8**2 * 0.24 / size**2, rel=0.1)


def test_a_bandit_with_little_evidence_on_its_baseline_cannot_tell_yet():
    random = np.random.RandomState(3)
    log = people(1200, random)[["region"]]
    old = np.arange(1200) % 50 == 0
    log = log.assign(action=np.where(old, "old", "new"), propensity=np.where(old, 0.02, 0.98))
    log["reward"] = np.where(old, np.arange(1200) % 300 == 0, random.random_sample(1200) < 0.25) * 1
    report = otree_cli.evaluate(None, log, probability="propensity", baseline="old")
    assert (report.verdict, report.finding) == ("no_gain", "cannot_tell")
    assert f"{report.rows_needed:,} rows" in report.conclusion


def test_a_winner_whose_guardrail_is_open_is_the_question():
    log = trial(3000, 0.1, returned=np.arange(3000) % 7 // 6)
    report = report_on(log, guardrail="returned<=0.005")
    assert (report.finding, report.open_question) == ("cannot_tell", "'b' keeps the guardrails")


def test_the_page_says_what_would_tell():
    report = report_on(trial(600, 0.02), report="page.html")
    assert f"about {report.rows_needed:,} rows" in Path("page.html").read_text(encoding="utf-8")


def test_only_the_policy_that_learned_the_log_is_said_to_have():
    log = people(1500, np.random.RandomState(1)).assign(reward=np.arange(1500) % 3 // 2)
    fresh, trained = (
        otree_cli.fit(rows, propensity="uniform", algo="rule")[0] for rows in (log[:500], log[500:])
    )
    (warning,) = otree_cli.evaluate(fresh, log[500:], against=trained).warnings
    assert warning.message.startswith("The other policy was trained on this log")


def test_a_clip_that_changes_nothing_is_not_mentioned():
    assert not report_on(trial(500, 0), clip=0.1).warnings
    assert "500 row(s)" in report_on(trial(500, 0), clip=0.6).warnings[0].message
