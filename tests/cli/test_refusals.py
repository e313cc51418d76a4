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
