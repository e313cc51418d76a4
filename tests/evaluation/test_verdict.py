"""The conclusion, and each warning on a log that deserves it and on one that does not."""

import numpy as np
import pandas as pd
import pytest

import otree_cli
from benchmarks import misleading_logs as logs
from otree_cli.core.seeds import stream

RIDGE = {"algo": "argmax-per-action", "settings": {"learner": "logistic"}}


def scored(log, learner=RIDGE, **options):
    return otree_cli.fit(log, **learner, **options)[1]


def codes(report):
    return {warning.code for warning in report.warnings}


def case_of(kind, learner=RIDGE, seed=None):
    case = kind(stream("test", kind.__name__ if seed is None else seed))
    return scored(case.log, learner, **case.options)


def trial(rows, lift=0.0, seed=0):
    random = np.random.RandomState(seed)
    log = logs.people(rows, random)
    return log.assign(reward=1 * (random.random_sample(rows) < 0.4 + lift * (log.action == "b")))


@pytest.mark.parametrize("learner", [RIDGE, {"algo": "shortlist"}], ids=["in memory", "streaming"])
@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (logs.a_ramp_up, "drifting_split"),
        (logs.a_feature_from_afterwards, "unbalanced"),
        (logs.a_split_steered_by_two_columns, "unbalanced"),
        (logs.the_chance_of_treatment, "weights_off"),
    ],
)
def test_a_log_that_misleads_gets_no_verdict(kind, code, learner):
    report = case_of(kind, learner)
    assert report.verdict == "withheld"
    assert code in codes(report)


def test_a_segment_that_never_got_an_action_has_no_overlap():
    report = case_of(logs.a_segment_never_treated)
    assert report.verdict == "withheld"
    assert "no_overlap" in codes(report)


@pytest.mark.parametrize("kind", [logs.two_tied_arms, logs.one_worse_arm, logs.a_season])
def test_a_clean_log_gets_no_warning(kind):
    reports = [case_of(kind, seed=seed) for seed in range(3)]
    assert not any(map(codes, reports))
    assert [report.verdict for report in reports].count("no_gain") >= 2


def test_copied_rows_add_no_certainty():
    log = trial(1500)
    once, thrice = (scored(rows, propensity="uniform") for rows in (log, pd.concat([log] * 3)))
    assert "duplicated_rows" in codes(thrice) - codes(once)
    widths = [report.effects["b" if report.baseline == "a" else "a"] for report in (once, thrice)]
    assert widths[1].high - widths[1].low == pytest.approx(widths[0].high - widths[0].low, rel=0.15)


def test_a_randomised_shop_is_found_unasked_and_widens_the_interval():
    case = logs.randomised_shops(stream("shops"))
    by_shop, by_row = (
        scored(case.log, baseline="a", **case.options, **more) for more in ({}, {"unit": "none"})
    )
    assert (by_shop.unit is None, by_row.unit is None) == (False, True)
    wide, narrow = (report.effects["b"].high - report.effects["b"].low for report in (by_shop, by_row))
    assert wide > 1.5 * narrow


def test_an_effect_against_a_named_baseline():
    report = scored(trial(8000, 0.1), propensity="uniform", baseline="a")
    assert report.baseline == "a"
    assert 0 < report.effects["b"].low < 0.1 < report.effects["b"].high


def test_no_better_is_told_from_cannot_tell_yet():
    few, many = (scored(trial(rows, -0.03), propensity="uniform") for rows in (300, 40_000))
    assert few.rows_needed > 300
    assert many.rows_needed is None
    assert few.conclusion != many.conclusion


def test_propensities_that_are_too_small_are_weights_off():
    log = trial(2000)
    assert "weights_off" in codes(scored(log.assign(propensity=0.2)))
    assert "weights_off" not in codes(scored(log.assign(propensity=0.5)))


def test_a_split_that_is_off_on_all_rows_is_not_blamed_on_a_feature():
    log = trial(3000).assign(kept=20.0)
    log.loc[0, ["action", "kept"]] = ["b.", 1.0]
    report = scored(log, propensity="uniform", sampling_weight="kept")
    assert "weights_off" in codes(report)
    assert "unbalanced" not in codes(report)


def test_labels_that_differ_in_case_are_similar_actions():
    log = trial(600)
    log["action"] = log.action.map({"a": "Email", "b": "email"})
    assert "similar_actions" in codes(scored(log, propensity="uniform"))


def test_choosing_an_action_that_the_log_lacks_is_unlogged_actions(log):
    policy = otree_cli.fit(log, **RIDGE)[0]
    later = log[log.action != "mail"].assign(propensity=0.5, income=lambda rows: rows.income + 1)
    assert "unlogged_actions" in codes(otree_cli.evaluate(policy, later))
    assert "unlogged_actions" not in codes(otree_cli.evaluate(policy, log.assign(income=log.income + 1)))


def test_one_huge_order_is_heavy_tails():
    log = trial(2000).astype({"reward": float})
    log.loc[5, "reward"] = 1e4
    report = scored(log, propensity="uniform")
    assert (report.verdict, "heavy_tails" in codes(report)) == ("insufficient_data", True)


def test_few_units_and_rare_actions():
    log = trial(1200)
    assert "few_units" in codes(
        scored(log.assign(shop=np.arange(1200) % 6), propensity="uniform", unit="shop")
    )
    log.loc[:2, "action"] = "c"
    assert "rare_actions" in codes(scored(log, propensity="frequency"))


def test_decisions_are_compared_on_the_same_rows(otree):
    trial(6000, 0.15).assign(new="b", old="a", twin="b").to_csv("log.csv", index=False)
    report = otree(
        "evaluate log.csv --decisions new --decisions old --decisions twin --propensity uniform --json"
    )
    old, twin = (other["difference"] for other in report["comparisons"])
    assert 0.1 < old["low"] < 0.15 < old["high"]
    assert twin["low"] == twin["high"] == 0


def test_scores_are_calibrated_and_the_action_is_the_best_score():
    random = np.random.RandomState(0)
    x = random.uniform(-1, 1, 12_000)
    actions = random.randint(2, size=12_000)
    means = np.column_stack([50 + 10 * x, 50 - 20 * x])
    log = pd.DataFrame(
        {
            "x": x,
            "action": actions,
            "reward": means[np.arange(len(x)), actions] + random.normal(0, 10, len(x)),
        }
    )
    for algo in ("auto", "shortlist"):
        table = otree_cli.predict(
            otree_cli.fit(log, algo=algo, propensity="uniform")[0], log[["x"]], scores=True
        )
        scores = table[["score_0", "score_1"]].to_numpy()
        assert np.abs(scores - means).mean() < 1.5
        assert table.action.tolist() == scores.argmax(axis=1).tolist()
