import pandas as pd
import pytest

import otree_cli


@pytest.mark.parametrize("algo", ["auto", "rule"])
def test_the_choices_drivers_lead_and_not_the_outcomes(fitted, algo):
    features = otree_cli.explain(fitted[algo][0]).features.set_index("feature").share
    assert features.index[:2].tolist() == ["age", "city"]
    assert features.get("income", 0) < 0.1
    assert features.sum() == pytest.approx(1)


def test_each_group_has_its_held_out_effect(fitted):
    groups = otree_cli.explain(fitted["rule"][0]).groups.set_index("action")
    assert groups.share.sum() == pytest.approx(1)
    assert "age averages" in groups.who["call"]
    assert "city is 'Oslo' for" in groups.who["letter"]
    assert groups.against["call"] == "none"
    assert groups.low["call"] < 0.2 < groups.high["call"]


def test_the_command_explains_a_saved_policy(otree, fitted):
    for algo, (policy, _) in fitted.items():
        policy.save(f"{algo}.otree")
    assert "age > 50" in otree("explain rule.otree").stdout
    assert "Who gets each action" in otree("explain auto.otree").stdout
    assert "--algo rule" in otree("explain auto.otree --sql", code=2).stderr


def test_predict_gives_a_frame_with_the_rows_own_index(fitted, campaign):
    policy = fitted["auto"][0]
    rows = campaign[100:150]
    frame = otree_cli.predict(policy, rows, keep="age", scores=True)
    assert frame.columns.tolist() == ["age", "action", "score_call", "score_letter", "score_none"]
    pd.testing.assert_series_equal(frame.age, rows.age)
    assert frame.action.tolist() == policy.predict(rows).tolist()
    assert (frame.filter(like="score_").idxmax(axis=1) == "score_" + frame.action).all()
    assert (frame.filter(like="score_").to_numpy() == policy.scores(rows).to_numpy()).all()


def test_a_report_gives_frames(fitted, campaign):
    report = fitted["auto"][1]
    frames = report.to_frames()
    assert frames["estimates"].loc["gain", "low"] == report.gain.low
    assert frames["actions"].rows.to_dict() == campaign.action.value_counts().to_dict()
    assert frames["curve"].columns.tolist() == ["spend", "gain", "low", "high", "random"]


@pytest.mark.slow
def test_on_hillstrom_past_purchases_drive_the_womens_email(outside_data):
    log = pd.read_csv(outside_data / "logs" / "hillstrom.csv").query("segment != 'Mens E-Mail'")
    options = {
        "action": "segment",
        "reward": "visit",
        "propensity": "uniform",
        "drop": ["spend", "conversion"],
    }
    assert otree_cli.explain(otree_cli.fit(log, **options)[0]).features.feature[0] in ("womens", "mens")
