"""Options that cannot go together are refused before anything is written."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("report", ["both.html", "folder/../both.html"])
def test_one_file_cannot_be_both_the_policy_and_the_report(otree, log, report):
    log.to_csv("log.csv", index=False)
    Path("folder").mkdir()
    refusal = otree("fit log.csv --algo shortlist --out both.html --report", report, code=2).output
    assert "both.html" in refusal
    assert not Path("both.html").exists()


def test_draws_from_the_changing_catalogue_are_refused(otree):
    dataset = "{name: syncatalogue, rows: 600, draws: 200}"
    Path("config.yaml").write_text(f"name: draws\ndatasets: [{dataset}]\nalgorithms: [bilinear]\n")
    refusal = " ".join(otree("run config.yaml --out results", code=2).output.split())
    assert "syncatalogue" in refusal
    assert "takes no draws" in refusal


@pytest.mark.parametrize(
    ("dataset", "key", "value"),
    [
        ("glass", "label", "nosuch"),
        ("glass", "decimal", "comma"),
        ("digits", "sheet", "first"),
        ("synlinear --rows 20", "drop", "nosuch"),
        ("synlinear --rows 20", "text", "nosuch"),
        ("wordnet-67", "encoding", "cp1251"),
    ],
)
def test_an_option_that_a_named_set_would_ignore_is_refused_by_name(otree, dataset, key, value):
    refusal = otree(f"simulate {dataset} --{key} {value} --out log.csv", code=2).output
    assert f"{key} is for a file of your own" in refusal
    assert not Path("log.csv").exists()


@pytest.mark.parametrize(("dataset", "column"), [("glass", "Na"), ("digits", "pixel_0_2")])
def test_a_named_table_still_takes_drop(otree, dataset, column):
    otree(f"simulate {dataset} --drop {column} --out log.csv")
    assert column not in Path("log.csv").read_text().partition("\n")[0].split(",")
