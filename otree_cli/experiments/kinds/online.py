"""An online experiment: each player learns as it plays a stream, a round at a time."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from otree_cli.algorithms.auto import online_workload
from otree_cli.algorithms.perceptron import AdaptiveReference
from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.core.arrays import Ints, SparseRows
from otree_cli.core.errors import InputError, Listener
from otree_cli.core.log import ActionSet
from otree_cli.core.policy import OnlinePolicy
from otree_cli.core.seeds import as_random, stream
from otree_cli.experiments.config import Config, DatasetSpec
from otree_cli.experiments.kinds.base import Outcome, Plan, Row, Task, counted, read_rows
from otree_cli.experiments.kinds.policies import Cell, PolicyKind, number
from otree_cli.experiments.results import Curves
from otree_cli.simulation.dataset import Dataset
from otree_cli.simulation.sources import Source, Stream, as_stream


@dataclass(frozen=True)
class OnlineCell(Cell):
    def run(self, source: Source) -> Outcome:
        rounds = as_stream(source, stream(self.seed, self.dataset, self.repeat))
        play = self._player(rounds)
        marks = np.unique(np.geomspace(min(10, self.rows), self.rows, 40).round().astype(np.int64))
        mistakes = np.zeros(len(marks))
        done = 0
        seconds = 0.0
        for rows, labels, optimal in rounds.chunks:
            started = time.perf_counter()
            is_optimal = self.variant is None and optimal is not None
            played = optimal if is_optimal else play(replace(rows, width=rounds.n_features), labels)
            seconds += time.perf_counter() - started
            mistakes += np.searchsorted(done + np.flatnonzero(played != labels), marks)
            done += len(labels)
        curve = np.column_stack([marks, mistakes / marks]).tolist()
        return {"error": curve[-1][1], "curve": curve, "fit_seconds": seconds}

    def _player(self, rounds: Stream) -> Callable[[SparseRows, Ints], Ints]:
        count = rounds.action_count
        if self.variant is None:
            return AdaptiveReference(count, rounds.n_features).play_stream
        algorithm = self.make_policy(self.variant, count)
        if self.variant.name not in ALGORITHMS:
            algorithm.start(count, rounds.n_features)
            return partial(_play_by_turns, algorithm)
        random = as_random(self.own_seed)
        policy: OnlinePolicy | None = None

        def play(rows: SparseRows, labels: Ints) -> Ints:
            nonlocal policy
            policy = policy or algorithm.resolve(online_workload(rows, count)).new_policy(count, rows.width)
            rewards = SparseRows.one_hot(labels, count)
            return policy.play(rows, ActionSet(count), rewards, random.random_sample(len(rows)))

        return play


class Online(PolicyKind):
    uses = ("stand_in",)
    online = True

    def dataset_cells(self, plan: Plan, name: str, spec: DatasetSpec, listener: Listener) -> Iterator[Task]:
        source = plan.sources[name]
        rows = source.features.sparse if isinstance(source, Dataset) else None
        if rows is not None and not (lengths := np.diff(rows.indptr)).all():
            place = f"{spec.path or spec.name}: data row {lengths.argmin() + 1}"
            raise InputError(f"{place} is empty, and a round needs a feature. Remove it.")
        for variant, repeat in self.grid(plan):
            yield OnlineCell(plan.config.seed, name, plan.checksums[name], repeat, len(source), variant)

    def method(self, config: Config) -> str:
        streams = counted(config.repeats, "random stream")
        return f"The share of wrong plays, exploration included, over {streams}."

    def reference(self, source: Dataset) -> str:
        return "an adaptive linear learner"

    def read_curves(self, folder: Path) -> Curves:
        def add(row: Row) -> None:
            point = (int(row["rounds"]), int(row["repeats"]), float(row["error"]), number(row["error_se"]))
            curves.setdefault((row["dataset"], row["algorithm"]), []).append(point)

        curves: Curves = {}
        read_rows(folder / "curves.csv", add)
        return curves


def _play_by_turns(player: Any, rows: SparseRows, labels: Ints) -> Ints:
    """A user's own player is driven a round at a time, so that it never holds a label."""
    from scipy.sparse import csr_matrix

    matrix = csr_matrix((rows.values, rows.indices, rows.indptr), shape=rows.shape)
    played = np.empty(len(rows), np.int64)
    for row, context in enumerate(matrix):
        action, propensity = player.play(context)
        player.learn(context, action, float(action == labels[row]), propensity)
        played[row] = action
    return played
