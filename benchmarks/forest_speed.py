"""`offset-forest` against 50 scikit-learn extra-trees an action, and `auto` on letter, all on one core.

python -m benchmarks.forest_speed
"""

from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from threadpoolctl import threadpool_limits

from benchmarks.shared import fastest, report
from otree_cli import AutoPolicy, OffsetForest, PerActionRegression
from otree_cli.core.arrays import Matrix
from otree_cli.core.log import Log
from otree_cli.core.seeds import stream
from otree_cli.features.encoding import fit_encoder
from otree_cli.simulation.catalogue import BUNDLED
from otree_cli.simulation.logging import Binary, Uniform, simulate_log
from otree_cli.simulation.sources import as_environment, load_source


def split(name: str) -> tuple[Log, Matrix]:
    random = stream("forest", name)
    environment = as_environment(load_source(name), random)
    test, train = (
        environment.take(rows)
        for rows in np.split(random.permutation(len(environment)), [round(len(environment) / 3)])
    )
    encoder = fit_encoder(train.features)
    return simulate_log(train, encoder.encode(train.features), Uniform(), Binary(), random), encoder.encode(
        test.features
    )


def fit_and_predict(policy: Any, problems: list[tuple[Log, Matrix]]) -> None:
    for log, contexts in problems:
        policy.fit(log.features, log.actions, log.rewards, log.propensities).predict(contexts)


if __name__ == "__main__":
    problems = {name: split(name) for name in BUNDLED}
    # Its quicker setting.
    peer = PerActionRegression(ExtraTreesRegressor(50, max_features="sqrt"), random_state=0)
    with threadpool_limits(1):
        ours, theirs = (
            fastest(partial(fit_and_predict, p, list(problems.values())))
            for p in (OffsetForest(random_state=0), peer)
        )
        letter = problems["letter"][0]
        auto = fastest(
            lambda: AutoPolicy(random_state=0).fit(letter.features, letter.actions, letter.rewards), 2
        )
    row = [f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}", f"{auto:.1f}"]
    report(
        "Seconds", ["offset-forest, 13 sets", "extra-trees, 13 sets", "ratio", "auto, fitting letter"], [row]
    )
