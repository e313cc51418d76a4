"""One trial, exported in the ways that people export one, gives one report."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from otree_cli import load_policy
from otree_cli.cli.main import app


@pytest.fixture
def clean(trial, fit):
    trial.to_csv("clean.csv", index=False)
    report = fit("clean.csv")
    assert report["verdict"] == "gain"
    return report


def assert_alike(report, clean, noise=0.03):
    """The same rows in another order fall into other folds."""
    assert (report["rows"], report["verdict"]) == (clean["rows"], clean["verdict"])
    assert report["logged"]["value"] == pytest.approx(clean["logged"]["value"])
    streamed = "average over training" in report["method"]
    for one, other in (
        (report["gain"], clean["gain"]),
        (report["estimates"]["dr"], clean["estimates"]["dr"]),
    ):
        assert (one["value"], one["low"]) == pytest.approx((other["value"], other["low"]), abs=noise)
        # A stream's upper end also moves with what its last rows gained.
        assert one["high"] == pytest.approx(other["high"], abs=noise * (2 if streamed else 1))
        assert one["high"] - one["low"] == pytest.approx(other["high"] - other["low"], rel=0.15)


def codes(report):
    return [warning["code"] for warning in report["warnings"]]


def chosen(otree, arguments):
    return list(pd.read_csv(io.StringIO(otree(f"predict p.otree {arguments}").stdout)).action)


def test_packed_stata_and_nested_files_give_the_same_figures(trial, fit, clean):
    trial.to_csv("log.csv.zip", index=False)
    trial.to_stata("log.dta", write_index=False)
    nested = trial.drop(columns="score").assign(user=[{"score": score} for score in trial.score])
    nested.to_parquet("log.parquet")
    for name in ("log.csv.zip", "log.dta"):
        assert fit(name)["gain"] == clean["gain"]
    report = fit("log.parquet")
    assert list(report["features"]) == ["user.score"]
    assert_alike(report, clean)


def test_an_outcome_in_words_is_offered_success_which_the_policy_keeps(trial, fit, clean, otree):
    trial.assign(reward=np.where(trial.reward, "Won", "Walked away")).to_csv("log.csv", index=False)
    assert "--success 'Walked away' or --success Won" in fit("log.csv", code=2).stderr
    assert "Did you mean 'Won'?" in fit("log.csv --success Wonn", code=2).stderr
    assert fit("log.csv --success won")["gain"] == clean["gain"]
    assert otree("evaluate p.otree log.csv --json")["logged"]["value"] == pytest.approx(trial.reward.mean())


def test_totals_give_the_estimates_and_intervals_of_their_rows(trial, fit, clean, otree):
    totals = trial.value_counts().rename("visitors").reset_index()
    totals.to_csv("totals.csv", index=False)
    assert "add --weight visitors" in fit("totals.csv")["warnings"][0]["message"]
    report = fit("totals.csv --weight visitors")
    assert (list(report["features"]), codes(report)) == (["score"], [])
    assert_alike(report, clean)
    assert_alike(*(otree(f"evaluate p.otree {name} --json") for name in ("totals.csv", "clean.csv")), 0.01)


def test_a_sum_for_each_group_is_not_taken_for_what_each_row_got(trial, fit):
    groups = trial.groupby(["score", "action", "propensity"]).reward
    groups.agg(reward="sum", n="size").reset_index().to_csv("sums.csv", index=False)
    report = fit("sums.csv --weight n")
    assert (report["verdict"], "summed_rewards" in codes(report)) == ("withheld", True)


def test_fractional_weights_tilt_the_estimates_and_add_no_rows(trial, fit):
    weights = np.where(trial.reward, 0.5, 2.5)
    trial.assign(w=weights).to_csv("log.csv", index=False)
    report = fit("log.csv --weight w")
    assert (report["rows"], list(report["features"])) == (400, ["score"])
    assert report["logged"]["value"] == pytest.approx(np.average(trial.reward, weights=weights))
    trial.assign(w=np.where(trial.index == 3, -1, weights)).to_csv("log.csv", index=False)
    assert "line 5: the weight 'w' is missing or below 0" in fit("log.csv --weight w", code=2).stderr


def test_a_sheet_or_a_file_for_each_arm_is_one_log(trial, fit, clean, otree):
    with pd.ExcelWriter("arms.xlsx") as book:
        for arm, rows in trial.groupby("action"):
            rows.drop(columns="action").to_excel(book, sheet_name=arm, index=False)
            rows.drop(columns="action").to_csv(f"{arm}.csv.gz", index=False)
    assert "not 'letter'. Choose with --sheet NAME; --sheet all" in fit("arms.xlsx", code=2).stderr
    assert "Did you mean 'letter'?" in fit("arms.xlsx --sheet leter", code=2).stderr
    for log in ("arms.xlsx --sheet all", "coupon.csv.gz letter.csv.gz"):
        report = fit(log)
        assert "name is its action" in report["notes"]["actions"]
        assert_alike(report, clean, 0.05)
        assert otree(f"evaluate p.otree {log} --json")["rows"] == 400


def test_several_files_are_one_log_whatever_their_formats(trial, fit, clean):
    trial[:150].to_csv("a.csv", index=False)
    trial[150:].rename(columns=str.upper).iloc[:, ::-1].to_parquet("b.parquet")
    assert_alike(fit("a.csv b.parquet"), clean)
    assert "given twice" in fit("a.csv a.csv", code=2).stderr
    trial.drop(columns="score").to_csv("b.csv", index=False)
    assert "differ in the columns 'score'" in fit("a.csv b.csv", code=2).stderr
    trial.assign(reward=trial.reward.mask(trial.index == 7)).to_csv("b.csv", index=False)
    assert "b.csv, line 9: the reward" in fit("b.csv a.csv", code=2).stderr


def test_a_mistyped_action_column_does_not_make_the_files_the_actions(trial, fit):
    for name, rows in (("monday", trial[:200]), ("tuesday", trial[200:])):
        rows.rename(columns={"action": "offer"}).to_csv(f"{name}.csv", index=False)
    assert "Did you mean 'offer'?" in fit("monday.csv tuesday.csv --action ofer", code=2).stderr


def test_standard_input_is_read_as_a_file_is(trial, otree):
    trial.to_csv("log.csv.gz", index=False)
    command = "fit - --algo shortlist --out p.otree --json"
    piped = CliRunner().invoke(app, command.split(), input=Path("log.csv.gz").read_bytes())
    assert json.loads(piped.stdout) == otree(command.replace(" - ", " log.csv.gz "))
    assert "standard input is empty" in CliRunner().invoke(app, command.split(), input="").stderr


def test_the_encoding_that_was_taken_is_named_and_can_be_stated(trial, fit, otree):
    towns = trial.drop(columns="score").assign(town=np.where(trial.score > 3, "Казань", "Самара"))
    towns.to_csv("log.csv", index=False, encoding="cp1251")
    assert (
        "was read as Windows-1252. If that is wrong, give --encoding" in fit("log.csv")["notes"]["encoding"]
    )
    assert "not utf-8 text" in fit("log.csv --encoding utf-8", code=2).stderr
    assert "Unknown encoding" in fit("log.csv --encoding klingon", code=2).stderr
    assert "encoding" not in fit("log.csv --encoding cp1251")["notes"]
    Path("new.csv").write_text("town\nКазань\nСамара\n", encoding="utf-8")  # noqa: RUF001
    assert chosen(otree, "new.csv") == ["coupon", "letter"]


def test_a_date_and_the_logs_own_time_give_features(trial, fit, otree):
    weeks = np.random.RandomState(0).randint(40, size=400)
    signed_up = pd.Timestamp("2024-01-02") + pd.to_timedelta(7 * weeks + 4 * (trial.score > 3), "D")
    stamps = pd.date_range("2025-01-01", periods=400, freq="h")
    trial.drop(columns="score").assign(signed_up=signed_up, timestamp=stamps).to_csv("log.csv", index=False)
    report = fit("log.csv")
    assert report["features"] == {
        "signed_up": "dates, by weekday, age in days",
        "timestamp": "the time, by weekday, hour",
    }
    assert (report["time"], report["verdict"]) == ("timestamp", "gain")
    Path("new.csv").write_text(
        "signed_up,timestamp\n8 Jun 2024,2025-01-09\n11 Jun 2024,2025-01-09\n"
    )  # Sat, Tue.
    assert chosen(otree, "new.csv") == ["coupon", "letter"]


def test_free_text_gives_its_words(trial, fit, otree):
    notes = [f"case {n}: {'too dear' if score > 3 else 'late parcel'}" for n, score in enumerate(trial.score)]
    trial.drop(columns="score").assign(note=notes).to_csv("log.csv", index=False)
    assert fit("log.csv")["verdict"] == "gain"
    assert load_policy("p.otree")._decider.schema.encoder.derived[0].parts == (
        "dear",
        "late",
        "parcel",
        "too",
    )
    Path("new.csv").write_text("note,id\nFar TOO dear!,1\nmy parcel is late,2\n")
    assert chosen(otree, "new.csv") == ["coupon", "letter"]


def test_a_blank_line_in_one_column_gets_an_answer(clean, otree):
    Path("new.csv").write_text("score\n1.375\n\n3.625\n\n")
    actions = chosen(otree, "new.csv")
    assert (len(actions), actions[0], actions[2]) == (3, "letter", "coupon")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n<!doctype html><html lang=en>\n<body>a,b</body>\n", "is a web page, not data. Download"),
        (
            "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 5\n",
            "Fetch that with `git lfs pull`",
        ),
    ],
)
def test_a_failed_download_is_called_what_it_is(content, message, otree):
    Path("log.csv").write_text(content)
    assert message in otree("fit log.csv --out p.otree", code=2).stderr


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_a_stream_keeps_a_text_column_that_starts_empty(name, trial, otree, monkeypatch):
    monkeypatch.setattr("otree_cli.io.text.BLOCK_BYTES", 2000)
    log = trial.drop(columns="score").assign(tier=np.where(trial.score > 3, "gold", "plain"))
    log.loc[:150, "tier"] = None
    log.to_csv(name, index=False) if name == "log.csv" else log.to_json(name, orient="records", lines=True)
    assert otree(f"fit {name} --algo shortlist --out p.otree --json")["features"] == {"tier": "text, hashed"}
    Path("new.csv").write_text("tier\ngold\nplain\n")
    assert chosen(otree, "new.csv") == ["coupon", "letter"]
