"""The policies and players that the second release stored decide, and go on learning, as they did."""

import json
import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "fixtures" / "version-2"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
MADE = runpy.run_path(str(FOLDER / "make.py"))


@pytest.mark.parametrize("file", EXPECTED)
def test_a_stored_file_answers_as_it_did(file, tmp_path):
    name, _, kind = file.partition(".")
    answers = MADE["policy_answers"](name, tmp_path) if kind == "otree" else MADE["player_answers"](name)
    expected = dict(EXPECTED[file])
    assert answers.pop("scores", []) == pytest.approx(expected.pop("scores", []), abs=1e-5)
    assert answers == expected
