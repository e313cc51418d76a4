"""The file of an online class, such as `LinUCB`, which its `save` writes and its `load` opens."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from otree_cli.algorithms.kernel_ucb import as_centres
from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.core.arrays import Array, Floats
from otree_cli.core.errors import InputError
from otree_cli.core.policy import Policy
from otree_cli.features.scaling import Scaler
from otree_cli.features.training_rows import RowSketch
from otree_cli.io.permissions import Limits
from otree_cli.learners.centres import LEAST_GROUP
from otree_cli.storage.archive import pack, read_packed, refusing_damage, write_packed
from otree_cli.storage.policy_files import check_policy


@dataclass(frozen=True)
class StoredLearner:
    algorithm: str
    settings: tuple[tuple[str, Any], ...]
    actions: tuple[Any, ...]
    width: int
    """The number of features."""
    policy: Policy | None
    """None for `auto` before its first context."""
    rounds: int
    seen: RowSketch | None
    contexts: Floats | None
    """Some of the rows that it learned, for `explain`. A file holds the centres of their groups."""
    random_state: tuple[Any, ...]
    """The state of its Mersenne Twister."""
    last_draw: Array
    """The uniform number behind its latest `play`."""
    feature_names: tuple[Any, ...] | None = None

    def as_stored(self) -> "StoredLearner":
        if self.contexts is None or len(self.contexts) < LEAST_GROUP:
            return replace(self, contexts=None)
        return replace(self, contexts=as_centres(self.contexts, Scaler.of(self.contexts)))


def save_learner(learner: StoredLearner, path: Path, limits: Limits) -> None:
    write_packed(path, pack(learner=learner), limits)


def load_learner(path: Path) -> StoredLearner:
    content = read_packed(path)
    if "learner" not in content:
        raise InputError(f"{path} holds no online learner. If `otree fit` wrote it, use load_policy.")
    learner: StoredLearner = content["learner"]
    with refusing_damage(path):
        if not ALGORITHMS[learner.algorithm].can("online"):
            raise ValueError("no online algorithm")
        if learner.seen and not learner.seen.is_sound():
            raise ValueError("an unsound sketch")
        if learner.policy is not None:
            check_policy(learner.policy, "rows", max(1, learner.width), len(learner.actions))
    return learner
