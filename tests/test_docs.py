"""The walk-through's commands, and the library's examples, run as written."""

import doctest
import inspect
import re
import shlex
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest

import otree_cli
from otree_cli import algorithms
from otree_cli.algorithms import offset, registry
from otree_cli.evaluation.judgement import Judgement

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_walk_through(otree):
    exec(*blocks("docs/your-own-log.md", "python"), {})
    lines = "".join(blocks("docs/your-own-log.md", "sh")).replace("\\\n", "").splitlines()
    outputs = {words[1]: otree("", *words[1:]).stdout for words in map(shlex.split, lines)}
    assert outputs.keys() == {"fit", "predict", "explain", "evaluate"}
    (shown,) = blocks("docs/your-own-log.md", "sql")
    assert set(re.findall(r"[a-z_]+", outputs["explain"])) == set(re.findall(r"[a-z_]+", shown))
    assert "A gain was shown" in outputs["fit"]
    assert "A gain was shown" in outputs["evaluate"]


def test_the_library_page():
    names = {}
    for block in blocks("docs/library.md", "python"):
        exec(block, names)
    assert names["report"].verdict == "gain"


def test_the_architectures_algorithm_works_with_one_file_and_one_line(otree, log, monkeypatch):
    module, line = blocks("docs/architecture.md", "python")
    Path("lms.py").write_text(module)
    monkeypatch.setattr(algorithms, "__path__", [*algorithms.__path__, str(Path.cwd())])
    monkeypatch.setitem(registry.ALGORITHMS, *eval(f"{{{line}}}", vars(registry)).popitem())
    log.assign(age=(log.age - 45) / 20).drop(columns="income").to_csv("log.csv", index=False)

    assert otree("fit log.csv --algo lms --set epsilon=0.3 --out lms.otree --json")["verdict"] == "gain"
    assert otree("evaluate lms.otree log.csv --json")["estimates"]["dr"]["value"] > 0.7
    decided = {otree_cli.load_policy("lms.otree").decide({"age": -1, "city": "Oslo"}) for _ in range(50)}
    assert dict(decided)["mail"] == pytest.approx(0.8)
    fresh = otree_cli.new_policy("lms", epsilon=0)
    for action, reward in [("a", 10), ("b", 30)] * 9:
        fresh.learn({"age": 40}, action, reward)
    assert fresh.decide({"age": 40}) == ("b", 1)
    Path("online.yaml").write_text("{kind: online, repeats: 1, datasets: [ecoli], algorithms: [lms]}")
    otree("run online.yaml --jobs 1")
    assert pd.read_csv("results/online/summary.csv").set_index("algorithm").error["lms"] < 0.6


def test_the_reference_has_every_public_name_and_keyword():
    words = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text(encoding="utf-8")))
    public = [getattr(otree_cli, name) for name in otree_cli.__all__ if name != "InputError"]
    keywords = {name for thing in public for name in inspect.signature(thing).parameters}
    assert {*otree_cli.__all__, *keywords, *(field.name for field in fields(Judgement))} - words == set()


def test_the_docstring_example():
    assert doctest.testmod(offset) == (0, 3)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "CONTRIBUTING.md",
        "data/README.md",
        *(f"docs/{path.name}" for path in ROOT.glob("docs/*.md")),
    ],
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", (ROOT / page).read_text(encoding="utf-8"))
    assert [target for target in targets if not (ROOT / page).parent.joinpath(target).exists()] == []


def test_a_new_estimator_and_environment_reach_a_table_and_a_figure(otree):
    page = "docs/your-own-parts.md"
    (code,) = blocks(page, "python")
    assert len(code.splitlines()) < 30
    Path("mine.py").write_text(code)
    Path("paper.yaml").write_text(*blocks(page, "yaml"))
    otree("", *shlex.split(*blocks(page, "sh"))[1:], "--jobs", 1)
    table, figure = re.findall(r"`(results/paper/.+?)`", (ROOT / page).read_text(encoding="utf-8"))
    assert "clipped" in Path(table).read_text(encoding="utf-8")
    assert Path(figure).read_bytes().startswith(b"%PDF")
    small = pd.read_csv("results/paper/summary.csv").query("dataset == 'wheel' and rows == 100")
    assert small.set_index("estimator").rmse.idxmin() == "clipped"
