"""An offline experiment: each policy learns from a simulated log, and is tested on held-out rows."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from otree_cli.algorithms.base import Algorithm, Workload
from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.core.arrays import Ints, Matrix, as_rows, is_dense
from otree_cli.core.errors import Listener
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import decide_in_blocks
from otree_cli.core.seeds import as_random, stream
from otree_cli.core.threads import quiet_libraries
from otree_cli.experiments.config import Config, DatasetSpec
from otree_cli.experiments.kinds.base import Outcome, Plan, Task, counted, latest
from otree_cli.experiments.kinds.policies import Cell, PolicyKind
from otree_cli.experiments.variants import told
from otree_cli.features.encoding import EncodingLayout, fit_encoder
from otree_cli.features.scaling import Scaler
from otree_cli.learners.ensembles import Forest
from otree_cli.models.tables import Greedy
from otree_cli.simulation.dataset import Dataset
from otree_cli.simulation.environments import Environment
from otree_cli.simulation.logging import LoggingPolicy, Rewards, simulate_log
from otree_cli.simulation.sources import Source, as_environment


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
            contexts = as_rows(self.contexts) if layout in ("rows", "hashed") else self.contexts.copy()
            return self.log.take(rows), contexts
        encoder = fit_encoder(self.train.features, layout)
        log = self.log.take(rows).with_features(encoder.encode(self.train.features[rows]))
        return log, encoder.encode(self.test.features)

    def reference(self, count: int, seed: int) -> Ints:
        """The optimal actions, or those of a classifier that is given the first `count` labels."""
        if self.test.means is not None:
            return self.test.labels
        rows = np.arange(count)
        features = self.features[rows]
        labels = self.train.labels[rows]
        if is_dense(features) or np.ptp(labels) == 0:
            forest = Forest(100).multiclass(features, rows, labels, self.log.action_count, seed)
            return decide_in_blocks(Greedy(forest).decide, self.contexts, self.test.offered)
        from sklearn.svm import LinearSVC

        scaling = Scaler.of(features)
        with quiet_libraries():
            model = LinearSVC(random_state=seed).fit(scaling.apply(features), labels)
        return np.asarray(model.predict(scaling.apply(self.contexts)))


@dataclass(frozen=True)
class OfflineCell(Cell):
    test_rows: int
    logging: LoggingPolicy
    rewards: Rewards
    draws: int | None = None

    def run(self, source: Source) -> Outcome:
        split = latest(replace(self, rows=0, variant=None), lambda: self._split(source))
        test = split.test
        if self.variant is None:
            actions = split.reference(len(split.train) if self.draws else self.rows, self.own_seed)
            return {"error": float(1 - test.pays(actions).mean())}
        algorithm = self.make_policy(self.variant, test.action_count)
        built_in = self.variant.name in ALGORITHMS
        if built_in:
            work = Workload(self.rows, test.action_count, split.contexts.shape[1])
            algorithm = algorithm.resolve(replace(work, action_features=test.action_features is not None))
        log, contexts = split.encoded(algorithm.layout if built_in else "matrix", np.arange(self.rows))
        started = time.perf_counter()
        predict = _train(algorithm, log, test.offered) if built_in else _fit(algorithm, log)
        fitted = time.perf_counter()
        actions = np.asarray(predict(contexts))
        seconds = {"fit_seconds": fitted - started, "predict_seconds": time.perf_counter() - fitted}
        count = log.action_count
        if actions.shape != (len(test),) or not np.isin(actions, np.arange(count)).all():
            raise ValueError(f"predict must return one of the actions 0 to {count - 1} for each row")
        return {"error": float(1 - test.pays(actions.astype(np.intp)).mean())} | seconds

    def _split(self, source: Source) -> Split:
        random = stream(self.seed, self.dataset, self.repeat)
        train, test = as_environment(source, random).split(self.test_rows, random)
        encoder = fit_encoder(train.features)
        features = encoder.encode(train.features)
        log = simulate_log(train, features, self.logging, self.rewards, random, self.draws)
        return Split(train, test, log, encoder.encode(test.features), features)


class Offline(PolicyKind):
    uses = ("test_fraction", "logging", "rewards", "log_sizes", "stand_in")
    dataset_uses = ("logging", "rewards", "draws")
    overlapping = True

    def dataset_cells(self, plan: Plan, name: str, spec: DatasetSpec, listener: Listener) -> Iterator[Task]:
        config = plan.config
        test_rows = plan.test_rows(name)
        logging = config.simulator("logging", spec)
        rewards = config.simulator("rewards", spec)
        available = spec.draws or len(plan.sources[name]) - test_rows
        if max(config.log_sizes, default=0) > available:
            listener.notice(f"{name} has {available:,} training rows, so its larger logs are cut to that.")
        common = (config.seed, name, plan.checksums[name])
        for size in sorted({min(size, available) for size in config.log_sizes or [available]}):
            for variant, repeat in self.grid(plan):
                yield OfflineCell(*common, repeat, size, variant, test_rows, logging, rewards, spec.draws)

    def method(self, config: Config) -> str:
        logs = f"{config.logging.name} logging and {config.rewards.name} rewards"
        if any(dataset.logging or dataset.rewards for dataset in config.datasets):
            logs = "each set's own logging and rewards"
        splits = counted(config.repeats, "random split")
        return f"Test error over {splits}, with {config.test_fraction:.0%} of the rows held out, {logs}."

    def reference(self, source: Dataset) -> str:
        return "100 extra-trees" if source.features.sparse is None else "a linear SVM"


def _train(algorithm: Algorithm, log: Log, offered: ActionSet) -> Callable[[Any], Ints]:
    """As its class would: an action that was never logged gets no number."""
    logged = np.arange(log.action_count)
    if not offered.features:
        logged, actions = np.unique(log.actions, return_inverse=True)
        offered = ActionSet(len(logged))
        log = replace(log, actions=actions, offered=offered)
    policy = algorithm.train(log, as_random(algorithm.random_state))
    return lambda contexts: logged[decide_in_blocks(policy.decide, contexts, offered)]


def _fit(own: Any, log: Log) -> Any:
    own.fit(log.features, *log.feedback(), **told(own.fit, log.action_count))
    return own.predict
