"""How much of the gain from the best single action to the optimal policy each learner gets, on hard logs.

python -m benchmarks.gain_share
"""

import numpy as np
from joblib import Parallel, delayed
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

from benchmarks.shared import report
from otree_cli import AutoPolicy, OffsetForest, PerActionRegression
from otree_cli.core.seeds import stream
from otree_cli.features.encoding import fit_encoder
from otree_cli.simulation.logging import LOGGING, simulate_log
from otree_cli.simulation.rewards import REWARDS
from otree_cli.simulation.sources import load_source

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
    environment = load_source(problem).environment(random)
    features = fit_encoder(environment.features).encode(environment.features)
    train, test = np.split(np.arange(len(environment)), [30_000])
    log, _ = simulate_log(
        environment.take(train), features[train], LOGGING[logging](), REWARDS[rewards](), random
    )
    fresh = environment.take(test)
    assert fresh.means is not None
    single = fresh.means.mean(axis=0).max()
    optimal = fresh.means.max(axis=1).mean()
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
