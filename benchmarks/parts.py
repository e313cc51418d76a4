"""Each learner part of our own beside its like in scikit-learn, on one core and the same rows.

python -m benchmarks.parts
"""

from collections.abc import Callable

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.shared import fastest, report
from otree_cli.core.arrays import Floats, dense
from otree_cli.core.seeds import stream
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.scaling import Scaler
from otree_cli.learners.engine.learner import Boosting
from otree_cli.learners.ensembles import Forest
from otree_cli.learners.linear import Problem, fit_kernels
from otree_cli.learners.reward_models import Neighbours
from otree_cli.simulation.sources import load_source

Work = Callable[[], Floats]


def parts(train: Floats, targets: Floats, test: Floats) -> dict[str, tuple[Work, Work]]:
    """Each side fits to the training rows, and predicts the test rows."""
    rows = np.arange(len(train))
    others = np.arange(len(test))
    space = Scaler.of(train)
    placed = space.place(train)
    queries = space.place(test)
    problem = Problem(placed, targets[:, None], np.ones(len(train)))
    penalties = np.logspace(-3, 4, 8)

    def kernel(gamma: float, landmarks: int) -> Floats:
        return fit_kernels(space, [problem], gamma, landmarks, stream("parts"))[0][0].score(test, others)

    def nystrom() -> Floats:
        model = make_pipeline(Nystroem(gamma=1.0, n_components=200, random_state=0), RidgeCV(penalties))
        return np.asarray(model.fit(placed, targets).predict(queries))

    points = np.ascontiguousarray(placed.T, np.float32)
    trees = ExtraTreesRegressor(50, min_samples_leaf=5, max_features=8, random_state=0)
    boosting = HistGradientBoostingRegressor(
        max_iter=300, max_depth=4, min_samples_leaf=10, early_stopping=True, random_state=0
    )
    return {
        "extra-trees": (
            lambda: Forest(50, 5, 8).regressor(train, rows, targets, 0).score(test, others),
            lambda: trees.fit(train, targets).predict(test),
        ),
        "boosting": (
            lambda: Boosting().regressor(train, rows, targets, 0).score(test, others),
            lambda: boosting.fit(train, targets).predict(test),
        ),
        "ridge, with leave-one-out": (
            lambda: kernel(0.0, 0),
            lambda: make_pipeline(StandardScaler(), RidgeCV(penalties)).fit(train, targets).predict(test),
        ),
        "kernel ridge": (lambda: kernel(1.0, 200), nystrom),
        "nearest neighbours": (
            lambda: Neighbours(space, points, targets[:, None]).table(test, others)[:, 0],
            lambda: KNeighborsRegressor(5, weights="distance").fit(placed, targets).predict(queries),
        ),
    }


def compare(name: str) -> list[list[str]]:
    """The target is the expected reward of the first action, from as many rows as one action has in a log."""
    random = stream("parts", name)
    environment = load_source(name).environment(random)
    environment = environment.take(random.permutation(len(environment))[:6000])
    features = dense(fit_encoder(environment.features).encode(environment.features))
    means = environment.pays(np.zeros(6000, np.intp))
    targets = 1.0 * (random.random_sample(4000) < means[:4000])
    table = []
    for part, sides in parts(features[:4000], targets, features[4000:]).items():
        errors = [np.sqrt(np.mean((work() - means[4000:]) ** 2)) for work in sides]
        ours, theirs = map(fastest, sides)
        table.append([f"{part}, {name}", f"{theirs / ours:.1f}", *(f"{error:.3f}" for error in errors)])
    return table


if __name__ == "__main__":
    with threadpool_limits(1):
        found = sorted(row for name in ("satimage", "syncurved") for row in compare(name))
    report("Our parts and scikit-learn's", ["part", "its time over ours", "our RMSE", "its RMSE"], found)
