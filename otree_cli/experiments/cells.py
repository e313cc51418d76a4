"""What the cells of every kind of experiment share: how they are run, and what simulates their logs."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import check_choice
from otree_cli.experiments.config import Choice, Config, DatasetSpec
from otree_cli.simulation.logging import LOGGING, REWARDS, EpsilonGreedy, Softmax

Outcome = dict[str, Any]
"""What a cell measured, as JSON."""


class Task(Protocol):
    """Anything that a scheduler can run. Its `repr` must hold every setting that can change its outcome."""

    @property
    def dataset(self) -> str: ...

    @property
    def name(self) -> str: ...

    def run(self, source: Any) -> Outcome: ...


def attempt(task: Task, source: Any) -> Outcome:
    """A failure is an outcome too, so that it costs no other cell."""
    try:
        return task.run(source)
    except (Exception, SystemExit) as error:
        return {"failure": f"{type(error).__name__}: {error}"}


@dataclass(frozen=True)
class Greedy:
    def around(self, scores: Floats) -> Floats:
        return np.asarray(scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1]), np.float64)


Target = Greedy | EpsilonGreedy | Softmax
_TARGETS = {"greedy": Greedy, "epsilon-greedy": EpsilonGreedy, "softmax": Softmax}
SIMULATORS: dict[str, Mapping[str, Any]] = {"logging": LOGGING, "rewards": REWARDS, "target": _TARGETS}


def simulator_of(key: str, config: Config, spec: DatasetSpec) -> Any:
    """A data set's logging policy, kind of reward or target policy."""
    return simulator(key, getattr(spec, key) or getattr(config, key))


def simulator(key: str, choice: Choice) -> Any:
    check_choice(key, choice.name, SIMULATORS[key])
    make = SIMULATORS[key][choice.name]
    for setting in choice.settings:
        check_choice(f"setting of {choice.name}", setting, (field.name for field in fields(make)))
    return make(**choice.settings)
