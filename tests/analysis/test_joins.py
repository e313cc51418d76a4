"""Logs as a warehouse exports them: each faulty join is caught, and its sound twin gets its verdict."""

import io

import numpy as np
import pandas as pd
import pytest

import otree_cli
from benchmarks import exported_logs as logs
from otree_cli.logs import outline, passes


def warned(report):
    return {warning.code: warning.message for warning in report.warnings}


@pytest.mark.parametrize(
    ("kind", "code", "words"),
    [
        ("purchases from before the test", "before_assignment", "'bought_at' before their 'assigned_at'"),
        ("users in both arms", "crossed_units", "800 value(s) of 'user_id' (20.00%, with 33.3% of the rows)"),
        ("users who change arms", "crossed_units", "one for each 'device'"),
        ("two experiments", "crossed_units", "one for each 'experiment_id'"),
    ],
)
def test_a_faulty_join_gets_no_verdict(kind, code, words, fit, random):
    case = logs.FAULTY[kind](random)
    report = fit(case.log, **case.options)[1]
    assert (report.verdict, list(warned(report))) == ("withheld", [code])
    assert words in warned(report)[code]
    assert "warehouse" in warned(report)[code]


@pytest.mark.parametrize(
    "kind",
    [
        *("a sign-up before the test", "a fresh draw on every row", "a fresh draw on every visit"),
        *("a cross-over trial", "a dropped flag"),
    ],
)
def test_a_sound_twin_gets_no_warning(kind, fit, random):
    case = logs.SOUND[kind](random)
    assert not fit(case.log, **case.options)[1].warnings


@pytest.mark.parametrize("options", [{}, {"per_unit": "sum"}])
def test_a_few_crossed_units_are_left_out(options, fit, random):
    log = logs.users_in_both_arms(0.005, random).log
    report = fit(log, **options)[1]
    clean = fit(log.drop_duplicates("user_id", keep=False), **options)[1]
    assert "20 value(s)" in warned(report)["crossed_units"]
    assert (report.rows, report.recommendation.action) == (3980, "b")
    assert report.logged.value == pytest.approx(clean.logged.value)


def test_a_long_stream_is_checked_on_a_sample_of_its_units(random, monkeypatch):
    monkeypatch.setattr(passes, "_HEAD_CELLS", 100)
    monkeypatch.setattr(outline, "_UNIT_ROWS", 2000)
    logs.two_experiments(random).log.to_csv("log.csv", index=False)
    message = warned(otree_cli.fit("log.csv", propensity="uniform", algo="shortlist")[1])["crossed_units"]
    assert message.startswith("About")
    assert "experiment_id" in message


def test_tests_on_other_users_are_pooled_with_a_note(fit, random):
    log = logs.lifted(logs.users(2000, random), random).log
    report = fit(log.assign(experiment=random.choice(["search", "checkout"], 2000)))[1]
    assert report.is_trusted
    assert "--by experiment" in report.notes["experiments"]


@pytest.mark.parametrize(
    "names",
    [
        {},
        {"assigned_at": "ts_x", "bought_at": "ts_y"},
        {"assigned_at": "first_exposure", "bought_at": "at"},
        {"assigned_at": "zugewiesen_am", "bought_at": "gekauft_am"},
    ],
)
@pytest.mark.parametrize("early", [0, 1])
def test_early_rewards_are_found_under_other_names_and_row_by_row(names, early, fit, random):
    log = logs.purchases(early, random).log.rename(columns=names)
    report = fit(log, blank_reward=0, drop=[names.get("bought_at", "bought_at")])[1]
    assert ("before_assignment" in warned(report)) == bool(early)


def test_a_time_zone_or_a_bare_date_makes_no_reward_early(fit, random):
    case = logs.purchases(0, random)
    soon = case.log.assign(bought_at=(case.log.assigned_at + pd.Timedelta("1h")).where(case.log.reward > 0))
    local = (soon.bought_at - pd.Timedelta("5h")).dt.strftime("%Y-%m-%dT%H:%M:%S-05:00")
    for dates in (local, soon.bought_at.dt.strftime("%Y-%m-%d")):
        assert not fit(soon.assign(bought_at=dates), drop=["bought_at"], **case.options)[1].warnings


def test_a_later_date_of_the_user_is_no_assignment(fit, random):
    case = logs.purchases(0, random)
    log = case.log.assign(assigned_at=logs.START + pd.Timedelta("90D")).rename(
        columns={"assigned_at": "date"}
    )
    assert not fit(log, **case.options)[1].warnings


@pytest.mark.parametrize("untreated", [np.nan, 0])
@pytest.mark.parametrize("values", [2, 30])
def test_what_only_the_treated_have_is_no_unit(untreated, values, fit, one_winner, random):
    log = one_winner.assign(opened=random.randint(1, 1 + values, 3000))
    log["opened"] = log.opened.where(log.action == "mail", untreated)
    assert fit(log, drop=["opened"])[1].unit is None


@pytest.mark.parametrize(
    "arrange",
    [
        lambda log: log.sort_values("reward", kind="stable"),
        lambda log: log.sort_values(["region", "reward"], ascending=False, kind="stable"),
        lambda log: log.assign(reward=log.reward + log.score).sort_values("reward"),
        lambda log: pd.concat([log[log.reward > 0].assign(reward=log.score), log[log.reward == 0]]),
        lambda log: pd.concat([log[log.score > 0], log[log.score <= 0]]).eval("reward = score"),
    ],
    ids=["sorted", "sorted in blocks", "amounts", "a union", "the high ones first"],
)
def test_a_stream_that_is_sorted_by_reward_gets_no_verdict(arrange, one_winner):
    log = arrange(one_winner.assign(score=np.roll(one_winner.score, 1))).drop(columns="score")
    report = otree_cli.fit(log, propensity="uniform", algo="shortlist")[1]
    assert "sorted by reward" in warned(report)["sorted_log"]
    assert otree_cli.fit(log, propensity="uniform", algo="rule")[1].is_trusted


def test_a_stream_whose_rewards_rise_is_not_sorted(random):
    case = logs.a_stream_whose_rewards_rise(random)
    assert not otree_cli.fit(case.log, **case.options)[1].warnings


def test_copies_that_follow_the_reward_get_no_verdict(fit, random):
    log = logs.lifted(logs.users(2000, random), random).log.assign(reward=random.poisson(1, 2000))
    joined = log.loc[log.index.repeat(log.reward.clip(lower=1))].sample(frac=1, random_state=0)
    report = fit(joined)[1]
    assert (report.verdict, list(warned(report))) == ("withheld", ["duplicated_rows"])
    assert fit(joined, per_unit="mean")[1].logged.value == pytest.approx(log.reward.mean())


def test_a_table_of_totals_with_no_weight_gets_no_verdict(fit, random):
    cells = pd.MultiIndex.from_product([range(40), ["a", "b"], [0, 1]], names=["age", "action", "reward"])
    totals = cells.to_frame(index=False).assign(users=np.repeat(random.randint(50, 500, 80), 2))
    totals["users"] = totals.users.where(totals.reward == 1, 600 - totals.users)
    report = fit(totals)[1]
    assert (report.verdict, "possible_totals" in warned(report)) == ("withheld", True)
    assert fit(totals, weight="users")[1].is_trusted


@pytest.mark.parametrize("name", ["visitor", "kunde"])
def test_users_in_both_arms_are_found_under_any_name(name, fit, random):
    log = logs.users_in_both_arms(0.2, random).log.rename(columns={"user_id": name})
    assert repr(name) in warned(fit(log.drop(columns="income"))[1])["crossed_units"]


def test_one_id_for_all_guests_is_not_left_out_as_a_few_units(fit, random):
    log = logs.lifted(logs.users(3000, random), random).log
    users = pd.concat([log[:1000]] * 2).assign(reward=log.reward[:2000].to_numpy())
    report = fit(pd.concat([users, log[1000:].assign(user_id=0)]))[1]
    assert (report.verdict, report.rows) == ("withheld", 4000)
    assert "50.0% of the rows" in warned(report)["crossed_units"]


def test_a_draw_for_each_cart_is_sound(fit, random):
    assert not fit(logs.fresh_draws(2, random).log.rename(columns={"session_id": "cart_id"}))[1].warnings


@pytest.mark.parametrize("separator", [",", ";"])
def test_thousands_are_in_doubt_although_the_file_shows_a_decimal_point(separator, random):
    log = pd.read_csv(io.StringIO(logs.FAULTY["thousands with a point"](random).text), sep=";", dtype=str)
    log.assign(propensity="0.5").to_csv("log.csv", sep=separator, index=False)
    with pytest.raises(otree_cli.InputError, match="--decimal"):
        otree_cli.fit("log.csv", algo="rule")
    log.to_csv("log.csv", sep=separator, index=False)
    report = otree_cli.fit("log.csv", algo="rule", propensity="uniform", decimal="comma")[1]
    assert report.lifts["b"].value == pytest.approx(60 / 900, abs=0.03)
