"""Parquet, Stata and DataFrames type their cells. They give what the same rows give as CSV."""

import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

import otree_cli
from otree_cli import InputError
from otree_cli.features.columns import Categories, read_feature, read_labels, read_numbers
from otree_cli.features.derived import Derived
from otree_cli.io.frames import from_frame
from otree_cli.io.source import Input, read_table
from otree_cli.io.table import Dialect


def stata(frame, labels):
    frame.to_stata("log.dta", write_index=False, value_labels=labels)
    return read_table(Path("log.dta"))


def test_numbers_with_one_label_stay_numbers():
    table = stata(pd.DataFrame({"income": [1.5, 99, 30, np.nan]}), {"income": {99: "refused"}})
    assert read_feature(table, "income")[:3].tolist() == [1.5, 99, 30]
    assert "'income' (99 is 'refused')" in table.notices["labels"]
    assert read_labels(table, "income").names == ["1.5", "30", "refused"]  # As an action, it keeps its name.


def test_values_that_all_have_labels_are_categories_even_if_a_label_comes_twice():
    table = stata(pd.DataFrame({"plan": [1, 2, 3]}), {"plan": {1: "basic", 2: "other", 3: "other"}})
    assert isinstance(read_feature(table, "plan"), Categories)
    assert (table.text("plan").tolist(), table.notices) == (["basic", "other", "other"], {})


LONG_IDS = {
    "decimal": lambda n: pd.Series([Decimal(10**19 + own) for own in n.tolist()]),
    "decimal with places": lambda n: pd.Series([Decimal(f"{10**19 + own}.00") for own in n.tolist()]),
    "whole": lambda n: pd.Series(2**62 + n),
    "whole with a gap": lambda n: pd.Series(2**62 + n, dtype="Int64").mask(np.arange(len(n)) == 7),
}


@pytest.mark.parametrize("kind", LONG_IDS)
def test_long_ids_stay_apart(trial, kind):
    log = trial.assign(customer_id=LONG_IDS[kind](np.arange(400) // 2))
    log.to_parquet("log.parquet")
    log.to_csv("log.csv", index=False)
    for origin in ("log.parquet", "log.csv", log):
        report = otree_cli.fit(origin, algo="shortlist")[1]
        assert (report.units, list(report.features)) == (200 + ("gap" in kind), ["score"])


def test_a_long_decimal_that_is_an_amount_is_a_number_whatever_the_mark():
    amounts = pyarrow.array([Decimal("1.125"), None, Decimal("-20")], pyarrow.decimal128(38, 9))
    parquet.write_table(pyarrow.table({"amount": amounts, "note": ["1,5"] * 3}), "log.parquet")
    numbers = read_numbers(read_table(Path("log.parquet")), "amount")
    assert np.array_equal(numbers, [1.125, np.nan, -20], equal_nan=True)


@pytest.mark.parametrize(
    "options", [{"algo": "rule"}, {"algo": "argmax", "text": "x.0"}], ids=["number", "text"]
)
def test_single_precision_gets_the_decisions_of_the_csv(options):
    random = np.random.RandomState(0)
    log = pd.DataFrame(
        {"x.0": random.choice([0.05, 0.1, 0.11], 400), "action": random.choice(["a", "b"], 400)}
    )
    best = np.where(log["x.0"] <= 0.1, "a", "b").tolist()
    policy, _ = otree_cli.fit(log.assign(reward=1 * (log.action == best)), propensity="uniform", **options)
    single = log.astype({"x.0": np.float32})
    single.to_parquet("flat.parquet")
    lists = pyarrow.array([[x] for x in log["x.0"]], pyarrow.list_(pyarrow.float32()))
    parquet.write_table(pyarrow.table({"x": lists}), "nested.parquet")
    for rows in (log, single, "flat.parquet", "nested.parquet"):
        assert policy.predict(rows).tolist() == best
    assert policy.decide({"x.0": np.float32(0.1)})[0] == "a"


def test_far_dates_from_spark_are_right():
    dates = [datetime.datetime(9999, 12, 31, 5), datetime.datetime(1, 1, 1), None]
    parquet.write_table(pyarrow.table({"until": dates}), "log.parquet", use_deprecated_int96_timestamps=True)
    table = read_table(Path("log.parquet"))
    assert (table.text("until").tolist(), table.notices) == (
        ["9999-12-31 05:00:00", "0001-01-01 00:00:00", ""],
        {},
    )


def test_a_date_past_the_calendar_is_a_gap_with_a_notice():
    parquet.write_table(
        pyarrow.table({"until": pyarrow.array([0, 2**31 - 1], pyarrow.date32())}), "log.parquet"
    )
    table = read_table(Path("log.parquet"))
    assert table.text("until").tolist() == ["1970-01-01", ""]
    assert "outside the years 1 to 9999" in table.notices["dates in until"]


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (bytes(12) + b"\xc2\xea\x81\x60\xb3\x14\x11\xcf", "a SAS data set"),
        (b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!", "a SAS transport file"),
        (b"$FL2@(#) IBM SPSS STATISTICS", "an SPSS file"),
        (b"RDX3\nX\n", "an R data file"),
        (b"ARROW1\0\0", "a Feather file"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_its_remedy(start, name):
    Path("log").write_bytes(start + bytes(400))
    with pytest.raises(InputError, match=f"log is {name}. Export it as CSV or Parquet"):
        read_table(Path("log"))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_header_may_have_a_line_break(end):
    Path("log.csv").write_bytes(end.join(['"Total\nspend",age,"a\nb\nc"', "1.5,30,x", "2,40,y", ""]).encode())
    table = read_table(Path("log.csv"))
    assert (table.text(table.require("total spend")).tolist(), table.lines.tolist()) == (["1.5", "2"], [5, 6])


def test_a_comma_separated_file_takes_no_doubt_over_from_the_policys_log(trial, otree):
    trial.assign(note="1,5").to_excel("log.xlsx", index=False)
    otree("fit log.xlsx --drop note --algo argmax --out p.otree")
    Path("rows.csv").write_text("score,id\n1.125,1\n3.625,2\n")
    assert otree("predict p.otree rows.csv").stdout.split() == ["action", "letter", "coupon"]
    for doubtful in ("score;id\n1.125;1\n3.625;2\n", 'score,id\n"1.125",1\n"3.625",2\n'):
        Path("rows.csv").write_text(doubtful)
        assert "can be read two ways" in otree("predict p.otree rows.csv", code=2).stderr


@pytest.mark.parametrize(
    "command",
    [
        "fit long.parquet --algo offset --out q.otree",
        "fit log.csv --action-features long.parquet --out q.otree",
        "predict p.otree long.parquet --cap letter=5",
        "simulate long.parquet --label action --out q.csv",
    ],
)
def test_what_is_held_whole_is_refused_from_its_first_rows(trial, otree, monkeypatch, command):
    trial.to_csv("log.csv", index=False)
    otree("fit log.csv --algo shortlist --out p.otree")
    pd.concat([trial] * 10).to_parquet("long.parquet", index=False)
    monkeypatch.setattr("otree_cli.io.formats.arrow._CHUNK_CELLS", 400)
    monkeypatch.setattr("otree_cli.io.memory.available_bytes", lambda: 200_000)
    assert "stream" in otree(command, code=2).stderr.lower()


def test_a_policy_that_takes_numbers_gets_them_from_rows_that_all_have_labels(trial):
    log = trial.assign(score=(trial.score // 1).astype(int))
    labels = {"score": {1: "low", 3: "high"}}
    log.to_stata("log.dta", write_index=False, value_labels=labels)
    log[log.score != 2].to_stata("ends.dta", write_index=False, value_labels=labels)
    policy, _ = otree_cli.fit("log.dta", algo="argmax")
    assert policy.predict("ends.dta").tolist() == policy.predict(log[log.score != 2]).tolist()


def test_single_precision_carriage_returns_and_twelve_hour_times_are_read_as_written():
    table = from_frame(pd.DataFrame({"x": np.float32([0.1]), "note": "a\rb", "at": "2024-01-05 03:00:00 PM"}))
    (has_a,) = Derived("note", "words", ("a",)).read(table, "note").values()
    (hour,) = Derived("at", "date", ("hour",)).read(table, "at").values()
    assert (table.text("x")[0], has_a[0], hour[0]) == ("0.1", 1, 15)


def test_a_sheets_empty_margin_is_no_feature(trial, fit):
    trial.to_excel("log.xlsx", index=False, startrow=2, startcol=1)
    assert list(fit("log.xlsx")["features"]) == ["score"]


def test_value_labels_hold_in_files_whose_headers_differ_in_letter_case():
    for name in ("score", "Score"):
        frame = pd.DataFrame({name: [1, 2, 3]})
        frame.to_stata(f"{name}{name.istitle()}.dta", write_index=False, value_labels={name: {1: "low"}})
    chunks = Input(["scoreFalse.dta", "ScoreTrue.dta"], Dialect()).chunks()
    assert [chunk.text("score").tolist() for chunk in chunks] == [["low", "2", "3"]] * 2
