import gc
import json
import os
import random
import secrets
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits
from typer.testing import CliRunner

import otree_cli
from otree_cli.cli.main import app
from otree_cli.experiments.results import Results

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # For the commands that tests start beside each other.
threadpool_limits(1)  # NumPy is loaded already, and on small matrices its threads only wait for each other.
gc.set_threshold(50_000)  # With these libraries loaded, the usual 700 has the collector run all the time.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
ROOT = Path(__file__).parents[1]
PRICES = {"letter": 0.05, "call": 0.15}


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])  # A config adds its folder, which no later test should see.
    monkeypatch.setenv("OTREE_DATA_DIR", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def seeded_draws(monkeypatch):
    """Live decisions, and `predict` without a seed, draw afresh. In a test they must draw alike each time."""
    random.seed(0)
    monkeypatch.setattr(secrets, "randbelow", random.randrange)


@pytest.fixture
def otree():
    """Run a command, given as words in one string or as more arguments, and check its exit code."""

    def run(command, *more, code=0):
        result = CliRunner().invoke(app, [*command.split(), *map(str, more)])
        assert result.exit_code == code, result.output
        assert "Traceback" not in result.output
        return json.loads(result.stdout) if "--json" in command and code == 0 else result

    return run


@pytest.fixture
def without_figures(otree, monkeypatch):
    def command(arguments, code):
        with monkeypatch.context() as patch:
            patch.setattr(Results, "figure_files", lambda *_: {})
            return otree(arguments, code=code)

    return command


@pytest.fixture
def log():
    """600 rows in which `mail` pays for the young and `None` for the old."""
    draws = np.random.RandomState(0)
    frame = pd.DataFrame(
        {
            "age": draws.randint(18, 80, 600),
            "city": draws.choice(["Oslo", "Bern", "Málaga"], 600),
            "income": (draws.random_sample(600) * 5000).round(2),
            "action": draws.choice(["mail", "None", "007"], 600),
        }
    )
    best = np.where(frame.age < 45, "mail", "None")
    return frame.assign(
        reward=(draws.random_sample(600) < np.where(frame.action == best, 0.85, 0.15)) * 1, propensity=0.3333
    )


@pytest.fixture
def outside_data():
    folder = Path(os.environ.get("OTREE_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real logs and format samples are not part of the project, and are not beside it")
    return folder


@pytest.fixture(scope="session")
def campaign():
    """Calls pay for the old, and letters for the young in Oslo. Income moves the outcome, and no choice."""
    draws = np.random.RandomState(0)
    rows = 3000
    log = pd.DataFrame(
        {
            "income": draws.randint(10, 90, rows) * 1000,
            "age": draws.randint(18, 80, rows),
            "city": draws.choice(["Oslo", "Bern", "Málaga"], rows),
            "action": draws.choice(["none", "letter", "call"], rows),
        }
    )
    log["best"] = np.where(log.age > 50, "call", np.where(log.city == "Oslo", "letter", "none"))
    lift = 0.45 * ((log.action == log.best) & (log.action != "none")) - 0.1 * (log.action != "none")
    return log.assign(reward=1 * (draws.random_sample(rows) < 0.1 + log.income / 180_000 + lift))


@pytest.fixture(scope="session")
def fitted(campaign):
    """A policy and its report, for each of `auto` and `rule`."""
    options = {"propensity": "uniform", "drop": ["best"], "action_cost": PRICES}
    return {algo: otree_cli.fit(campaign, algo=algo, **options) for algo in ("auto", "rule")}
