"""Do the intervals cover the truth, and how often does `fit` claim a gain in pure noise?

python -m benchmarks.calibration
"""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import otree_cli
from benchmarks.shared import report
from otree_cli.core.arrays import Floats
from otree_cli.core.seeds import Random, stream

ESTIMATORS = ("ips", "snips", "dr", "dm")
LOGGING = {"uniform": np.full(3, 1 / 3), "skewed": np.array([0.7, 0.2, 0.1])}
TRUTH = 0.55
"""Action 0 pays this on average below x = 1/2, and action 1 above, which is how the rule plays them."""


def draw_log(rows: int, chances: Floats, random: Random, *, signal: bool) -> pd.DataFrame:
    x, other = random.random_sample((2, rows))
    actions = random.choice(3, rows, p=chances)
    means = np.choose(actions, [0.7 - 0.6 * x, 0.1 + 0.6 * x, 0.2 + 0.4 * other]) if signal else 0.3
    rewards = (random.random_sample(rows) < means).astype(int)
    return pd.DataFrame(
        {"x": x, "other": other, "action": actions, "reward": rewards, "propensity": chances[actions]}
    )


def covered(logging: str, number: int) -> list[bool]:
    log = draw_log(2000, LOGGING[logging], stream("coverage", logging, number), signal=True)
    estimates = otree_cli.evaluate(
        None, log.assign(rule=(log.x > 0.5).astype(int)), decisions="rule"
    ).estimates
    return [estimates[name].low <= TRUTH <= estimates[name].high for name in ESTIMATORS]


def claims_gain(algorithm: str, number: int) -> bool:
    log = draw_log(1000, LOGGING["uniform"], stream("noise", number), signal=False)
    return otree_cli.fit(log, algo=algorithm, seed=number)[1].verdict == "gain"


if __name__ == "__main__":
    parallel = Parallel(-1)
    rates = {
        name: np.mean(parallel(delayed(covered)(name, n) for n in range(500)), axis=0) for name in LOGGING
    }
    rows = [[name, *(f"{rate:.1%}" for rate in row)] for name, row in rates.items()]
    report("Coverage of 95% intervals, over 500 logs", ["logging", *ESTIMATORS], rows)
    algorithms = ("auto", "offset", "offset-forest", "offset-linear")
    counts = [
        sum(parallel(delayed(claims_gain)(algorithm, n) for n in range(100))) for algorithm in algorithms
    ]
    report("Gains claimed on 100 logs of pure noise", algorithms, [list(map(str, counts))])
