"""The walk-through's commands, and the library's examples, run as written."""

import doctest
import re
import shlex
from pathlib import Path

import pytest

from otree_cli.algorithms import offset

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_walk_through(otree):
    commands = [
        shlex.split(line) for block in blocks("docs/your-own-log.md", "sh") for line in block.splitlines()
    ]
    outputs = {words[1]: otree("", *words[1:]).stdout for words in commands}
    assert outputs.keys() == {"simulate", "fit", "evaluate", "predict"}
    assert "A gain was shown" in outputs["fit"]
    assert "A gain was shown" in outputs["evaluate"]


def test_the_library_page():
    names = {}
    for block in blocks("docs/library.md", "python"):
        exec(block, names)
    assert names["report"].verdict == "gain"


def test_the_docstring_example():
    assert doctest.testmod(offset) == (0, 2)


@pytest.mark.parametrize(
    "page", ["README.md", "data/README.md", *(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", (ROOT / page).read_text(encoding="utf-8"))
    assert [target for target in targets if not (ROOT / page).parent.joinpath(target).exists()] == []
