import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def trial():
    """400 rows in which `coupon` mostly pays where the score is over 3, and `letter` elsewhere."""
    random = np.random.RandomState(1)
    score = random.choice([1.375, 2.125, 3.625], 400)
    action = random.choice(["coupon", "letter"], 400)
    chance = np.where((score > 3) == (action == "coupon"), 0.9, 0.1)
    reward = (random.random_sample(400) < chance) * 1
    return pd.DataFrame({"score": score, "action": action, "reward": reward, "propensity": 0.5})


@pytest.fixture(params=["argmax", "shortlist"], ids=["memory", "stream"])
def fit(request, otree):
    """The report of `otree fit`, once in memory and once as a stream. The policy is p.otree."""

    def run(arguments, code=0):
        return otree(f"fit {arguments} --algo {request.param} --out p.otree --json", code=code)

    return run
