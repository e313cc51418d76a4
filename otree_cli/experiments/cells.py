"""One cell of an experiment: a data set, an algorithm and a repeat."""

import time
import warnings
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from otree_cli.algorithms.bilinear import Bilinear
from otree_cli.algorithms.online import OnlinePolicy
from otree_cli.algorithms.perceptron import AdaptiveReference
from otree_cli.core.arrays import Ints, Matrix, is_dense
from otree_cli.core.log import Log
from otree_cli.core.model import decide_in_blocks
from otree_cli.core.rows import SparseRows
from otree_cli.core.seeds import derive_seed, stream
from otree_cli.experiments.variants import Variant, told
from otree_cli.features.encoding import EncodingLayout, fit_encoder
from otree_cli.features.scaling import Scaler
from otree_cli.learners.ensembles import Forest
from otree_cli.models.tables import Greedy
from otree_cli.simulation.environments import Environment
from otree_cli.simulation.logging import LoggingPolicy, RewardKind, simulate_log
from otree_cli.simulation.sources import Generated, Source, Stream, as_environment, as_stream

OPTIMAL = "the optimal policy"
Outcome = dict[str, Any]
"""What a cell measured, as JSON."""


class Task(Protocol):
    """Anything that a scheduler can run. Its `repr` must hold every setting that can change its outcome."""

    @property
    def dataset(self) -> str: ...

    @property
    def name(self) -> str: ...

    def run(self, source: Any) -> Outcome: ...


@dataclass(frozen=True)
class Cell:
    """With no `variant`, the cell measures the reference."""

    seed: int
    dataset: str
    checksum: str
    repeat: int
    rows: int
    variant: Variant | None

    @property
    def algorithm(self) -> str:
        return self.variant.id if self.variant else "the reference"

    @property
    def name(self) -> str:
        return f"{self.algorithm} on {self.dataset} ({self.rows:,} rows, repeat {self.repeat})"

    @property
    def own_seed(self) -> int:
        return derive_seed(self.seed, self.dataset, self.repeat, "learner", self.algorithm)

    def make_policy(self, variant: Variant, action_count: int) -> Any:
        np.random.seed(self.own_seed)  # For a user's policy that draws from NumPy's global stream.
        return variant.make(self.own_seed, action_count)


@dataclass(frozen=True)
class Split:
    """One repeat's rows, encoded as a matrix, and the log of its training rows."""

    train: Environment
    test: Environment
    log: Log
    contexts: Matrix
    features: Matrix

    def encoded(self, layout: EncodingLayout, rows: Ints) -> tuple[Log, Any]:
        """The log and the test rows, as `fit` would give them to a learner. Copies, which it may change."""
        # Drawn rows are at hand as a matrix alone, which every learner also takes.
        if layout == "matrix" or len(self.log) != len(self.train):
            return self.log.take(rows), self.contexts.copy()
        encoder = fit_encoder(self.train.features, layout)
        return self.log.take(rows).with_features(encoder.encode(self.train.features[rows])), encoder.encode(
            self.test.features
        )


_latest: dict[tuple[object, ...], Split] = {}


@dataclass(frozen=True)
class OfflineCell(Cell):
    test_rows: int
    logging: LoggingPolicy
    rewards: RewardKind
    draws: int | None = None

    def run(self, source: Source) -> Outcome:
        split = self._split(source)
        used = np.arange(self.rows)
        test = split.test
        if self.variant is None:
            used = np.arange(len(split.train)) if self.draws else used
            actions = _reference(
                split.train.take(used), split.features[used], test, split.contexts, self.own_seed
            )
            return {"error": float(1 - test.pays(actions).mean())}
        policy = self.make_policy(self.variant, split.log.action_count)
        if test.features.actions and self.variant.name == "auto":
            policy = Bilinear()
        own = type(policy).__module__.startswith("otree_cli.")
        log, contexts = split.encoded(policy.layout if own else "matrix", used)
        started = time.perf_counter()
        policy.fit(
            log.features, log.actions, log.rewards, log.propensities, **told(policy.fit, log.action_count)
        )
        fitted = time.perf_counter()
        actions = np.asarray(policy.predict(contexts))
        seconds = {"fit_seconds": fitted - started, "predict_seconds": time.perf_counter() - fitted}
        if actions.shape != (len(test),) or not np.isin(actions, np.arange(log.action_count)).all():
            raise ValueError(
                f"predict must return one of the actions 0 to {log.action_count - 1} for each row"
            )
        return {"error": float(1 - test.pays(actions.astype(np.intp)).mean())} | seconds

    def _split(self, source: Source) -> Split:
        """The cells of one repeat run one after another, so the latest split is kept."""
        key = (
            self.seed,
            self.dataset,
            self.checksum,
            self.repeat,
            self.test_rows,
            self.logging,
            self.rewards,
            self.draws,
        )
        if (split := _latest.get(key)) is None:
            _latest.clear()
            random = stream(self.seed, self.dataset, self.repeat)
            environment = as_environment(source, random)
            order = random.permutation(len(environment))
            if environment.features.actions:  # The latest rows, whose items are new, are the test.
                order = np.roll(np.arange(len(environment)), self.test_rows)
            test = environment.take(order[: self.test_rows])
            train = environment.take(order[self.test_rows :])
            encoder = fit_encoder(train.features)
            features = encoder.encode(train.features)
            log = simulate_log(train, features, self.logging, self.rewards, random, self.draws)
            split = _latest[key] = Split(train, test, log, encoder.encode(test.features), features)
        return split


@dataclass(frozen=True)
class OnlineCell(Cell):
    def run(self, source: Source) -> Outcome:
        rounds = as_stream(source, stream(self.seed, self.dataset, self.repeat))
        if self.variant is None:
            player: Any = AdaptiveReference(rounds.action_count, rounds.n_features)
        else:
            player = self.make_policy(self.variant, rounds.action_count)
            player.start(rounds.action_count, rounds.n_features)
        marks = np.unique(np.geomspace(min(10, self.rows), self.rows, 40).round().astype(np.int64))
        mistakes = np.zeros(len(marks))
        done = 0
        seconds = 0.0
        for rows, labels, optimal in rounds.chunks:
            started = time.perf_counter()
            played = (
                optimal
                if self.variant is None and optimal is not None
                else _play(player, rows, labels, rounds)
            )
            seconds += time.perf_counter() - started
            mistakes += np.searchsorted(done + np.flatnonzero(played != labels), marks)
            done += len(labels)
        curve = np.column_stack([marks, mistakes / marks]).tolist()
        return {"error": curve[-1][1], "curve": curve, "fit_seconds": seconds}


def attempt(task: Task, source: Any) -> Outcome:
    """A failure is an outcome too, so that it costs no other cell."""
    try:
        return task.run(source)
    except (Exception, SystemExit) as error:
        return {"failure": f"{type(error).__name__}: {error}"}


def reference_name(source: Source, online: bool) -> str:
    if isinstance(source, Generated):
        return OPTIMAL
    kind = "a linear SVM" if source.features.sparse is not None else "100 extra-trees"
    return f"{'an adaptive linear learner' if online else kind} given the full labels"


def _reference(train: Environment, features: Matrix, test: Environment, contexts: Matrix, seed: int) -> Ints:
    count = len(train.action_names)
    if test.means is not None:
        return test.labels
    if is_dense(features) or np.ptp(train.labels) == 0:
        forest = Forest(100).multiclass(features, np.arange(len(train)), train.labels, count, seed)
        return decide_in_blocks(Greedy(forest), contexts, count)
    from sklearn.svm import LinearSVC

    scaling = Scaler.of(features)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = LinearSVC(random_state=seed).fit(scaling.apply(features), train.labels)
    return np.asarray(model.predict(scaling.apply(contexts)))


def _play(player: Any, rows: SparseRows, labels: Ints, rounds: Stream) -> Ints:
    """A user's own player is driven a round at a time, so that it never holds a label."""
    if isinstance(player, OnlinePolicy | AdaptiveReference) and type(player).__module__.startswith(
        "otree_cli."
    ):
        return player.play_stream(rows, labels)
    from scipy.sparse import csr_matrix

    matrix = csr_matrix((rows.values, rows.indices, rows.indptr), shape=(len(rows), rounds.n_features))
    played = np.empty(len(rows), np.int64)
    for row, context in enumerate(matrix):
        action, propensity = player.play(context)
        player.learn(context, action, float(action == labels[row]), propensity)
        played[row] = action
    return played
