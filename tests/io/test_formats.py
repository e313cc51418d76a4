"""Each format is read by its own rules."""

import datetime
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from otree_cli import InputError
from otree_cli.features.columns import read_categories, read_labels, read_numbers
from otree_cli.features.derived import date_parts
from otree_cli.features.selection import Selection, select_features
from otree_cli.io.source import read_table


def read(name, content=None, **options):
    if content is not None:
        Path(name).write_text(content)
    return read_table(Path(name), **options)


def cells(table):
    return {name: table.text(name).tolist() for name in table.columns}


@pytest.mark.parametrize("decimal", [None, "comma"])
@pytest.mark.parametrize("name", ["t.xlsx", "t.jsonl", "t.parquet", "t.dta"])
def test_a_typed_number_is_never_guessed_at(name, decimal):
    frame = pd.DataFrame({"typed": [1.375, 2.125, 3.625], "spelled": ["0,5", "1,5", "2,5"]})
    match name:
        case "t.jsonl":
            frame.to_json(name, orient="records", lines=True)
        case _:
            {"t.xlsx": frame.to_excel, "t.parquet": frame.to_parquet, "t.dta": frame.to_stata}[name](name)
    table = read(name, decimal=decimal)
    assert read_numbers(table, "spelled").tolist() == [0.5, 1.5, 2.5]
    assert read_numbers(table, "typed").tolist() == [1.375, 2.125, 3.625]


def test_typed_and_spelled_numbers_may_share_a_column():
    table = read("t.jsonl", '{"a": 1.375}\n{"a": "2,5"}\n{"a": "1.000,5"}\n{"a": null}\n')
    assert read_numbers(table, "a") == pytest.approx([1.375, 2.5, 1000.5, np.nan], nan_ok=True)


def test_stata_gives_value_labels_and_the_numbers_as_typed():
    frame = pd.DataFrame({"arm": np.int8([0, 1]), "chance": np.float32([0.1, np.nan])})
    frame.to_stata("t.dta", write_index=False, value_labels={"arm": {0: "control", 1: "mail"}}, version=118)
    assert cells(read("t.dta")) == {"arm": ["control", "mail"], "chance": ["0.1", ""]}
    Path("t.dta").write_bytes(Path("t.dta").read_bytes()[:300])
    with pytest.raises(InputError, match="no readable Stata file"):
        read("t.dta")


def test_stata_labels_are_never_dropped_silently(monkeypatch):
    def labels_without_their_columns(reader):
        del reader._lbllist
        return {"arms": {0: "control", 1: "mail"}}

    pd.DataFrame({"arm": [0, 1]}).to_stata("t.dta")
    monkeypatch.setattr(pd.io.stata.StataReader, "value_labels", labels_without_their_columns)
    with pytest.raises(InputError, match="value labels cannot be read with pandas"):
        read("t.dta")


def test_nested_parquet_is_named_as_json_lines_is():
    frame = pd.DataFrame(
        {
            "user": [{"age": 30, "home": {"town": "Oslo"}}, {"age": None, "home": None}],
            "seen": [[1.5, 2.5], [4.5]],
        }
    )
    frame.to_parquet("t.parquet")
    frame.to_json("t.jsonl", orient="records", lines=True)
    expected = {"user.age": ["30", ""], "user.home.town": ["Oslo", ""], "seen.0": ["1.5", "4.5"]}
    assert cells(read("t.parquet")) == expected | {"seen.1": ["2.5", ""]}
    assert cells(read("t.parquet")).items() <= cells(read("t.jsonl")).items()


def test_parquet_bytes_categoricals_durations_and_the_index_of_pandas():
    columns = {
        "town": ["Málaga".encode(), b"Oslo", None],
        "zone": pd.Categorical(["10", "20", "10"]),
        "floor": pd.Categorical([3, 7, 3]),
        "wait": pd.to_timedelta([90, None, 0.5], "s"),
        "price": [Decimal("1.375"), None, Decimal("2")],
    }
    pd.DataFrame(columns, index=[9, 4, 6]).to_parquet("t.parquet")
    features = select_features(read("t.parquet"), Selection(), ())[0].columns
    assert features.keys() == columns.keys()
    assert [features[name].names for name in ("town", "zone", "floor")] == [
        ["málaga", "oslo"],
        ["10", "20"],
        ["3", "7"],
    ]
    assert features["wait"] == pytest.approx([90, np.nan, 0.5], nan_ok=True)
    assert features["price"] == pytest.approx([1.375, np.nan, 2], nan_ok=True)


def test_a_parquet_map_gives_a_column_for_each_key():
    kind = pyarrow.map_(pyarrow.string(), pyarrow.float64())
    parquet.write_table(pyarrow.table({"m": pyarrow.array([[("a", 1.5)], [("b", 2.5)]], kind)}), "t.parquet")
    assert cells(read("t.parquet")) == {"m.a": ["1.5", ""], "m.b": ["", "2.5"]}


def test_a_folder_of_parquet_parts_keeps_the_column_in_its_folder_names():
    pd.DataFrame({"x": [1.5, 2.5, 3.5], "arm": ["007", "007", "12"]}).to_parquet("t", partition_cols=["arm"])
    Path("t/_SUCCESS").touch()
    Path("t/README.md").write_text("An export.")
    assert cells(read("t")) == {"x": ["1.5", "2.5", "3.5"], "arm": ["007", "007", "12"]}


def test_a_column_that_only_a_later_parquet_part_has_is_kept():
    Path("t").mkdir()
    pd.DataFrame({"x": [1], "z": [None]}).to_parquet("t/part-0.parquet")
    pd.DataFrame({"x": [2.5], "y": ["a"], "z": ["b"]}).to_parquet("t/part-1.parquet")
    assert cells(read("t")) == {"x": ["1", "2.5"], "y": ["", "a"], "z": ["", "b"]}


def test_a_formula_needs_its_stored_value():
    book = openpyxl.Workbook()
    for row in (["a", "b", "c"], [1, None, 5], [2, "=A3*2", datetime.timedelta(minutes=2)]):
        book.active.append(row)
    book.active["B2"].number_format = "0.00"  # A blank cell with a style is no formula.
    book.save("t.xlsx")
    with pytest.raises(InputError, match="cell B3: a formula with no stored value"):
        read("t.xlsx")
    with zipfile.ZipFile("t.xlsx") as old, zipfile.ZipFile("saved.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v />", b"<v>4</v>").replace(b"<v></v>", b"<v>4</v>"))
    assert cells(read("saved.xlsx")) == {"a": ["1", "2"], "b": ["", "4"], "c": ["5", "120.0"]}


def test_arff_values_are_as_declared():
    header = "@relation r\n@attribute v {a,A,'?'}\n@attribute n real\n@attribute w {x y, z}\n@data\n"
    table = read("t.arff", header + "a,1,x\nA 2,y\n'?'\t3 z\n?, 4 ,z\n")
    for column in (read_categories(table, "v"), read_labels(table, "v")):
        assert (len(set(column.codes[:3])), column.codes.min(), column.codes[3]) == (3, -1, -1)
        assert len(column.names) == 3
    assert (cells(table)["n"], cells(table)["w"]) == (list("1234"), list("xyzz"))


def test_svmlight_labels_are_numbers():
    table = read("t.svm", "1 1:1\n1.00 1:2\n+1 2:1\n1e0 2:2\n-1 1:1\n-1.0 1:1\n")
    assert cells(table) == {"label": ["1", "1", "1", "1", "-1", "-1"]}


@pytest.mark.parametrize(
    "dates",
    [
        ["2025-03-01T09:30:00+02:00", "2025-04-14 18:00"],
        ["01/03/2025 09:30", "14/04/2025 18:00"],
        ["3/1/2025 9:30 AM", "4/14/2025 6:00 PM"],
        ["1740821400000", "1744653600000"],
    ],
)
def test_weekday_month_and_hour_are_those_on_the_clock(dates):
    table = read("t.csv", "n,at\n" + "".join(f"{n},{date}\n" for n, date in enumerate(dates)))
    weekday, month, hour, _ = date_parts(table, "at").read(table, "at").values()
    assert [weekday.names[code] for code in weekday.codes] == ["saturday", "monday"]
    assert [month.names[code] for code in month.codes] == ["march", "april"]
    assert hour.tolist() == [9, 18]


def test_a_spreadsheets_serial_days_are_dates_if_the_name_says_so():
    table = read("t.csv", "joined,salary\n45717,45717\n45761,45761\n")
    features = select_features(table, Selection(), ())[0].columns
    assert list(features) == ["joined (weekday)", "joined (month)", "joined (day)", "salary"]
    assert features["joined (weekday)"].codes.tolist() == [5, 0]


def test_dates_that_read_two_ways_are_left_out_with_the_reason():
    table = read("t.csv", "n,born\n1,01/02/2024\n2,03/04/2024\n")
    assert "either way round" in select_features(table, Selection(), ())[1]["born"]
