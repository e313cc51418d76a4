import numpy as np
import pandas as pd
import pytest

import otree_cli

PRICES = {"letter": 0.05, "call": 0.15}


@pytest.fixture(scope="session")
def campaign():
    """Calls pay for the old, and letters for the young in Oslo. Income moves the outcome, and no choice."""
    random = np.random.RandomState(0)
    rows = 3000
    log = pd.DataFrame(
        {
            "income": random.randint(10, 90, rows) * 1000,
            "age": random.randint(18, 80, rows),
            "city": random.choice(["Oslo", "Bern", "Málaga"], rows),
            "action": random.choice(["none", "letter", "call"], rows),
        }
    )
    log["best"] = np.where(log.age > 50, "call", np.where(log.city == "Oslo", "letter", "none"))
    lift = 0.45 * ((log.action == log.best) & (log.action != "none")) - 0.1 * (log.action != "none")
    return log.assign(reward=1 * (random.random_sample(rows) < 0.1 + log.income / 180_000 + lift))


@pytest.fixture(scope="session")
def fitted(campaign):
    """A policy and its report, for each of `auto` and `rule`."""
    options = {"propensity": "uniform", "drop": ["best"], "action_cost": PRICES}
    return {algo: otree_cli.fit(campaign, algo=algo, **options) for algo in ("auto", "rule")}
