"""Whether `1.345` is a decimal or over a thousand."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.core.errors import InputError
from otree_cli.features.columns import read_numbers
from otree_cli.io import text
from otree_cli.io.source import Input, read_table
from otree_cli.io.table import Dialect
from otree_cli.logs import passes

FORMS = [";", "\t", "|", "quoted", "jsonl", "parquet", "xlsx", "frame"]
MEASUREMENTS = [f"{number:.3f}" for number in np.random.RandomState(0).uniform(1, 99, 40)]


def read(cells, form, other="x"):
    frame = pd.DataFrame({"sum": cells, "other": other, "n": range(len(cells))})
    if form == "frame":
        return read_numbers(Input(frame, Dialect()).head()[0], "sum").tolist()
    if form == "jsonl":
        frame.to_json("t", orient="records", lines=True)
    elif form == "parquet":
        frame.to_parquet("t")
    elif form == "xlsx":
        frame.to_excel("t.xlsx", index=False)
        Path("t.xlsx").replace("t")
    else:
        frame.to_csv("t", index=False, **({"quoting": 1} if form == "quoted" else {"sep": form}))
    return read_numbers(read_table(Path("t")), "sum").tolist()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "cells", [["1.345", "907"], ["-1.345", "-907"], ["0", "1.345", "0", "2.000"], ["1.345 €", "2.500 €"]]
)
def test_amounts_with_a_point_are_settled_by_the_file_or_refused(cells, form):
    with pytest.raises(InputError, match=r"two ways.*--decimal"):
        read(cells, form)
    plain = [cell.removesuffix(" €") for cell in cells]
    assert read(cells, form, "0,5") == [float(cell.replace(".", "")) for cell in plain]
    assert read(cells, form, "0.5") == list(map(float, plain))


@pytest.mark.parametrize("form", FORMS)
def test_the_column_settles_its_points(form):
    assert read(["1.345", "907", "1.234.567"], form) == [1345, 907, 1234567]
    for cells in (["1.345", "907", "0.125"], ["1.345", "907", "1.5"], ["0.333", "1.000"], ["1.345e3", "907"]):
        assert read(cells, form) == list(map(float, cells))


@pytest.mark.parametrize("form", [",", *FORMS[1:]])
def test_measurements_with_three_decimals_stay_plain(form):
    for cells in (MEASUREMENTS, [*MEASUREMENTS, "0", "0", "12", "70"]):
        assert read(cells, form) == list(map(float, cells))


def test_the_separator_counts():
    assert read(["1.345", "907"], ",") == [1.345, 907]
    assert read(MEASUREMENTS, ";", "0.5") == list(map(float, MEASUREMENTS))
    with pytest.raises(InputError, match="two ways"):
        read(MEASUREMENTS, ";")


def test_a_version_does_not_show_the_decimal_mark():
    Path("t").write_text("sum;app_version\n1.345;2.1\n907;2.2\n")
    with pytest.raises(InputError, match="two ways"):
        read_numbers(read_table(Path("t")), "sum")


def test_typed_numbers_are_never_in_doubt_but_cast_it_on_text():
    assert read([1.345, 907], "jsonl") == [1.345, 907]
    Path("t").write_text("\n".join(json.dumps({"sum": cell}) for cell in ("1.345", "1.100", 907)))
    with pytest.raises(InputError, match="two ways"):
        read_numbers(read_table(Path("t")), "sum")


def write_log(amounts, row="{};{};{}"):
    random = np.random.RandomState(0)
    rows = [row.format(random.randint(18, 80), random.choice(["a", "b"]), amount) for amount in amounts]
    Path("log.csv").write_text("\n".join([row.format("age", "action", "reward"), *rows]))


@pytest.mark.parametrize("row", ["{};{};{}", "{}\t{}\t{}", '{},{},"{}"'])
def test_points_after_the_first_chunk_are_doubted_too(fit, monkeypatch, row):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2**12)
    write_log(["500", "900"] * 600 + ["1.000", "500"] * 20 + ["500"] * 900, row)
    assert "--decimal" in fit("log.csv --propensity uniform", code=2).stderr


@pytest.mark.parametrize(("rate", "mean"), [("0,5", 1126), ("0.5", 454.1725)])
def test_a_first_pass_reads_as_the_main_one_does(fit, monkeypatch, rate, mean):
    monkeypatch.setattr(passes, "_HEAD_CELLS", 100)
    write_log(["1.345", "907"] * 200)
    log = pd.read_csv("log.csv", sep=";", dtype=str)
    log.assign(rate=rate).to_csv("log.csv", sep=";", index=False)
    assert fit("log.csv --propensity uniform")["logged"]["value"] == pytest.approx(mean)


def test_a_stream_remembers_that_a_column_groups_its_thousands(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2**12)
    write_log(["1.234.567"] + ["1.345"] * 2000, "{}\t{}\t{}")
    chunks = list(Input("log.csv", Dialect()).chunks())
    assert len(chunks) > 1
    assert set(read_numbers(chunks[-1], "reward")) == {1345}


@pytest.mark.parametrize(("decimal", "action"), [("comma", "a"), ("point", "b")])
def test_a_later_file_is_read_as_the_policys_log_was(otree, decimal, action):
    random = np.random.RandomState(0)
    incomes = random.randint(500, 1500, 600)
    actions = random.choice(["a", "b"], 600)
    large = incomes > 900 if decimal == "comma" else (incomes > 900) & (incomes < 1000)
    spelled = [f"{income:,}".replace(",", ".") for income in incomes]
    log = pd.DataFrame({"income": spelled, "action": actions, "reward": 1 * (large == (actions == "a"))})
    log.to_csv("log.csv", sep=";", index=False)
    otree(f"fit log.csv --propensity uniform --algo rule --decimal {decimal} --out p.otree")
    otree("evaluate p.otree log.csv")
    Path("new.csv").write_text("id;income\n1;1.345\n")
    assert otree("predict p.otree new.csv").stdout.split()[1:] == [action]
    assert otree_cli.load_policy("p.otree").decide({"income": "1.345"})[0] == action
