import numpy as np
import pandas as pd
import pytest

import otree_cli

LEARNERS = {
    "memory": {"algo": "argmax-per-action", "settings": {"learner": "logistic"}},
    "stream": {"algo": "shortlist"},
}


@pytest.fixture
def random():
    return np.random.RandomState(0)


@pytest.fixture
def experiment(random):
    """An even split, with two features and no outcome yet."""

    def make(rows=2000, actions=("none", "mail")):
        return pd.DataFrame(
            {
                "score": random.normal(size=rows).round(3),
                "region": random.choice(["north", "south"], rows),
                "action": random.choice(actions, rows),
            }
        )

    return make


@pytest.fixture
def coin(random):
    return lambda chances: 1 * (random.random_sample(len(chances)) < chances)


@pytest.fixture(params=LEARNERS)
def fit(request):
    """In memory, and as a stream."""
    return lambda log, **options: otree_cli.fit(
        log, **{"propensity": "uniform"} | LEARNERS[request.param] | options
    )


@pytest.fixture
def one_winner(experiment, coin):
    """Mail doubles sales, and a call adds half, whoever gets them."""
    log = experiment(3000, ["none", "mail", "call"])
    return log.assign(reward=coin(log.action.map({"none": 0.2, "mail": 0.4, "call": 0.3})))


@pytest.fixture
def two_tastes(experiment, coin):
    """Mail adds 0.3 where the score is high, and takes 0.2 away elsewhere."""
    log = experiment()
    return log.assign(reward=coin(0.3 + (log.action == "mail") * np.where(log.score > 0, 0.3, -0.2)))
