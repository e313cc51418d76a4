"""The check can fail. The experiments are the real ones, made small."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from otree_cli.experiments import reproduction
from otree_cli.experiments.claims import Claim, check_claim
from otree_cli.experiments.kinds.policy_results import PolicyResults, PolicyRun
from otree_cli.experiments.plan import ROOT, packaged_config
from otree_cli.experiments.results import DatasetLayout
from otree_cli.reductions import offset
from otree_cli.reductions.weighting import WeightedExamples

CHECK = "reproduce --check --jobs 1"

pytestmark = pytest.mark.slow


@pytest.fixture
def stored(otree, monkeypatch):
    small = (
        packaged_config("bounds")
        .read_text()
        .replace("repeats: 10", "repeats: 2")
        .replace(", 7, 8, 13, 16, 25, 32", "")
    )
    Path("bounds.yaml").write_text(small.replace(", 3000, 30000", ""))
    monkeypatch.setattr(reproduction, "packaged_config", lambda name: Path(f"{name}.yaml"))
    monkeypatch.setattr(reproduction, "_BUNDLED_EXPERIMENTS", ("bounds",))
    otree("reproduce --jobs 1 --out stored")
    return Path("stored")


def test_an_unchanged_result_passes_and_no_file_changes(otree, stored):
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    assert "not run" in otree(f"{CHECK} --out stored").stdout
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_force_keeps_the_page_that_it_replaces(otree, stored):
    (stored / "README.md").write_text("My notes.")
    otree("reproduce --jobs 1 --out stored --force")
    assert [page.read_text() for page in stored.rglob(".otree-earlier/*/*")] == ["My notes."]


def test_a_reduction_without_its_filter_fails(otree, stored, monkeypatch):
    monkeypatch.setattr(offset, "passes_filter", lambda sides, choices: np.ones(len(sides), bool))
    assert (stored / "bounds/.otree-journal").exists()  # The check must not trust these finished cells.
    assert "the bound is broken" in otree(f"{CHECK} --out stored", code=1).stderr


def test_a_reduction_with_flipped_labels_fails(otree, stored, monkeypatch):
    true = offset.offset_examples
    monkeypatch.setattr(
        offset, "offset_examples", lambda *row: WeightedExamples(~true(*row).labels, true(*row).weights)
    )
    assert "the bound is broken" in otree(f"{CHECK} --out stored", code=1).stderr


def test_an_edited_result_fails(otree, stored):
    edits = {
        "README.md": ("| reproduced |", "| inconclusive |"),
        "bounds/summary.csv": ("1.000000\n", "0.900000\n"),
        "bounds/runs.csv": ("1.000000,True", "0.500000,True"),
        "bounds/table.md": ("1.000", "0.950"),
    }
    for name, (old, new) in edits.items():
        shutil.copytree(stored, "edited", dirs_exist_ok=True)
        Path("edited", name).write_bytes((stored / name).read_bytes().replace(old.encode(), new.encode(), 1))
        assert name in otree(f"{CHECK} --out edited", code=1).stderr


def test_someone_elses_readme_is_not_replaced(otree, stored):
    (stored / "README.md").write_text("mine")
    otree("reproduce --out stored", code=2)
    assert (stored / "README.md").read_text() == "mine"


def test_the_committed_page_opens_with_the_papers_claims_and_fits_on_a_screen():
    published = reproduction.claims.read_published()
    front = (ROOT / "results" / "README.md").read_text(encoding="utf-8")
    details = (ROOT / "results" / "claims.md").read_text(encoding="utf-8")
    for claim in published.claims:
        assert f"| {claim.claim} |" in (front if claim.source == published.paper else details)
    assert len(front.splitlines()) <= 40
    assert all(f"- [{title}](claims.md#" in front for title in published.tables)


@pytest.mark.parametrize(
    ("test", "ours", "verdict"),
    [
        ("value", 0.33, "reproduced"),
        ("value", 0.345, "inconclusive"),
        ("value", 0.2, "not reproduced"),
        ("at_most", 0.2, "reproduced"),
        ("better", 0.2, "reproduced"),
        ("better", 0.301, "inconclusive"),
        ("better", 0.4, "not reproduced"),
    ],
)
def test_verdicts_are_computed(test, ours, verdict):
    runs = [PolicyRun("d", "a", 9, n, ours + 0.01 * (-1) ** n, 0) for n in range(6)] + [
        PolicyRun("d", "b", 9, n, 0.3, 0) for n in range(6)
    ]
    results = PolicyResults("", "", "", ["a", "b"], {"d": DatasetLayout(protocol={})}, runs)
    assert check_claim(Claim("", "", "", test, "a", "b", (), 0.3, 0.04), results).verdict == verdict
