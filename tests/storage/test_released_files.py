"""The policies and learners that earlier releases stored decide, and go on learning, as they did."""

import json
import runpy
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPECTED = {v: json.loads((FIXTURES / f"version-{v}/expected.json").read_text()) for v in (2, 3)}
MADE = {v: runpy.run_path(str(FIXTURES / f"version-{v}/make.py")) for v in EXPECTED}


@pytest.mark.parametrize(("version", "file"), [(v, file) for v in EXPECTED for file in EXPECTED[v]])
def test_a_stored_file_answers_as_it_did(version, file, tmp_path):
    name, _, kind = file.partition(".")
    made = MADE[version]
    answers = made["policy_answers"](name, tmp_path) if kind == "otree" else made["player_answers"](name)
    expected = dict(EXPECTED[version][file])
    assert answers.pop("scores", []) == pytest.approx(expected.pop("scores", []), abs=1e-5)
    assert answers == expected
