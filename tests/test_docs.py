"""The walk-through's commands, and the library's examples, run as written."""

import doctest
import inspect
import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

import otree_cli
from otree_cli.algorithms import offset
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
