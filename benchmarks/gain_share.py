"""How much of the gain from the best single action to the optimal policy each learner gets, on hard logs.

python -m benchmarks.gain_share
"""

import numpy as np
from joblib import Parallel, delayed
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

from benchmarks.shared import report
from otree_cli import AutoPolicy, OffsetForest, PerActionRegression
from otree_cli.data.encoding import fit_encoder
from otree_cli.seeds import stream
from otree_cli.simulation.logging import LOGGING, REWARDS, simulate_log
from otree_cli.simulation.sources import as_world, load_source

REPEATS = 5
LOGS = [
    ("uniform", "noisy"),
    ("uniform", "rare"),
    ("uniform", "continuous"),
    ("skewed", "binary"),
    ("epsilon-greedy", "binary"),
]
POLICIES = {
    "auto": AutoPolicy(random_state=0),
    "offset-forest": OffsetForest(random_state=0),
    "ridge": PerActionRegression(Ridge()),
    "boosting": PerActionRegression(HistGradientBoostingRegressor(early_stopping=True), random_state=0),
}


def shares(problem: str, logging: str, rewards: str, repeat: int) -> list[float]:
    random = stream("share", problem, repeat)
    world = as_world(load_source(problem), random)
    features = fit_encoder(world.features).encode(world.features)
    train, test = np.split(np.arange(len(world)), [30_000])
    log, fresh = (
        simulate_log(world.take(train), features[train], LOGGING[logging](), REWARDS[rewards](), random),
        world.take(test),
    )
    assert fresh.means is not None
    single, optimal = fresh.means.mean(axis=0).max(), fresh.means.max(axis=1).mean()
    fitted = (
        policy.fit(log.features, log.actions, log.rewards, log.propensities) for policy in POLICIES.values()
    )
    return [
        (fresh.pays(policy.predict(features[test])).mean() - single) / (optimal - single) for policy in fitted
    ]


if __name__ == "__main__":
    cases = [(problem, *log) for problem in ("synlinear", "syncurved") for log in LOGS]
    found = Parallel(-1)(delayed(shares)(*case, repeat) for case in cases for repeat in range(REPEATS))
    means = np.reshape(found, (len(cases), REPEATS, -1)).mean(axis=1)
    rows = [
        [", ".join(case), *(f"{share:.2f}" for share in row)] for case, row in zip(cases, means, strict=True)
    ]
    report("Share of the possible gain", ["problem, logging, rewards", *POLICIES], rows)
