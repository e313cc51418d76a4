"""Codes, dates, answers and sheets that could be misread, or passed over, without a word."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.features.columns import read_feature
from otree_cli.features.dates import read_dates, spell_day
from otree_cli.io.source import read_table


def table_of(content):
    Path("t.csv").write_text(content)
    return read_table(Path("t.csv"))


def test_codes_that_differ_in_leading_zeros_stay_apart(trial, fit, otree):
    trial.assign(score=np.where(trial.score > 3, "007", "7")).to_csv("log.csv", index=False)
    fit("log.csv")
    Path("new.csv").write_text("score,id\n007,1\n7,2\n")
    assert otree("predict p.otree new.csv").stdout.split() == ["action", "coupon", "letter"]


def test_padded_numbers_and_a_stray_zero_stay_numbers():
    table = table_of("hour,age\n" + "07,7\n12,30\n" * 20 + "09,07\n")
    assert [read_feature(table, name)[-1] for name in ("hour", "age")] == [9, 7]


@pytest.mark.parametrize(
    ("rows", "day"),
    [
        ("01/02/2024,25/03/2024\n03/04/2024,01/03/2024", "2024-02-01"),
        ("01/02/2024,03/25/2024\n03/04/2024,01/03/2024", "2024-01-02"),
        ("01.02.2024,a\n03.04.2024,b", "2024-02-01"),
        ("01/02/2024,a\n01/07/2023,b", "2024-02-01"),
        ("02/01/2024,a\n07/01/2023,b", "2024-02-01"),
    ],
)
def test_the_file_settles_the_order_of_day_and_month(rows, day):
    table = table_of("born,other,n\n" + rows.replace("\n", ",1\n") + ",2\n")
    assert spell_day(read_dates(table, "born")[0][0] / 86_400) == day


def test_answers_in_other_words_are_refused(trial):
    policy = otree_cli.fit(trial.assign(score=np.where(trial.score > 3, "yes", "no")), algo="argmax")[0]
    with pytest.raises(otree_cli.InputError, match="'ja', 'nein'"):
        policy.predict(pd.DataFrame({"score": ["ja", "nein"]}))
    assert len(policy.predict(pd.DataFrame({"score": ["yes", "maybe", "unknown"]}))) == 3


def test_a_sheet_with_the_same_columns_is_not_passed_over(trial, fit):
    with pd.ExcelWriter("log.xlsx") as book:
        trial[:200].to_excel(book, sheet_name="May", index=False)
        trial[200:].to_excel(book, sheet_name="June", index=False)
    assert "same columns in 'June'" in fit("log.xlsx", code=2).stderr
    assert fit("log.xlsx --sheet all")["rows"] == 400
