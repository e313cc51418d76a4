"""A policy that takes a user's rows as they are, and its file."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

import otree_cli
from otree_cli.core.arrays import Array, Bools, Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ACTIONS
from otree_cli.core.model import Model, ScoringModel, decide_in_blocks, narrowed
from otree_cli.features.encoding import Encoder
from otree_cli.features.hashing import Fingerprint
from otree_cli.features.roles import Roles
from otree_cli.features.selection import Features
from otree_cli.io.source import Input, Origin
from otree_cli.models.storage import damaged, parts, read_models, write_models

if TYPE_CHECKING:
    from pandas import DataFrame

_LABEL_TYPES: dict[str, Callable[[str], object]] = {
    "text": str,
    "int": int,
    "float": float,
    "bool": "True".__eq__,
}


@dataclass(frozen=True, repr=False)
class Policy:
    """What `fit` makes and `load_policy` reads. docs/reference.md lists what is public.

    The fields are those of the policy file: see docs/policy-files.md.
    """

    algorithm: str
    actions: tuple[str, ...]
    label_type: str
    encoder: Encoder
    model: Model
    roles: Roles
    prices: tuple[float, ...]
    reward_range: tuple[float, float]
    trusted: tuple[str, ...]
    """Features that the user named, and so vouched for."""
    fingerprint: Fingerprint
    decimal_comma: bool
    barred: tuple[int, ...] = ()
    """Actions that the log showed too seldom for the policy to choose."""

    def __repr__(self) -> str:
        return f"Policy(algorithm={self.algorithm!r}, {len(self.actions)} actions)"

    def predict(self, contexts: Origin, *, decimal: str | None = None, encoding: str | None = None) -> Array:
        """An action for each row of a DataFrame or a file, in the labels of the log."""
        chunks = Input(contexts, decimal, encoding, self.decimal_comma).chunks()
        labels = [_LABEL_TYPES[self.label_type](action) for action in self.actions]
        codes = np.concatenate([self.choose(self.encoder.read(chunk)) for chunk in chunks])
        return np.array(labels, object if self.label_type == "text" else None)[codes]

    def scores(
        self, contexts: Origin, *, decimal: str | None = None, encoding: str | None = None
    ) -> "DataFrame":
        """A column `score_ACTION` for each action: its expected reward or cost, net of prices."""
        import pandas as pd

        chunks = Input(contexts, decimal, encoding, self.decimal_comma).chunks()
        scores = np.concatenate([self.expected_rewards(self.encoder.read(chunk)) for chunk in chunks])
        return pd.DataFrame(self.roles.sign * scores, columns=[f"score_{name}" for name in self.actions])

    def save(self, path: str | os.PathLike[str]) -> None:
        write_models(Path(path), {"written_by": otree_cli.__version__} | vars(self))

    def choose(self, features: Features, allowed: Bools | None = None) -> Ints:
        return decide_in_blocks(
            self.model, self.encoder.encode(features), len(self.actions), self.open_to(allowed)
        )

    def open_to(self, allowed: Bools | None) -> Bools | None:
        return (
            narrowed(allowed, ~np.isin(np.arange(len(self.actions)), self.barred)) if self.barred else allowed
        )

    def expected_rewards(self, features: Features) -> Floats:
        if not isinstance(self.model, ScoringModel):
            raise InputError(
                f"This {self.algorithm} policy has no scores. Fit one with --algo auto or argmax-per-action."
            )
        low, high = self.reward_range
        return low + (high - low) * self.model.scores(self.encoder.encode(features))


PolicyOrFile: TypeAlias = Policy | str | os.PathLike[str]


def as_policy(policy: PolicyOrFile) -> Policy:
    return policy if isinstance(policy, Policy) else load_policy(policy)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read a policy file. It holds numbers and text only, so loading it runs no code from it."""
    content = read_models(Path(path))
    content.pop("written_by", None)
    try:
        policy = Policy(**content)
        _check_soundness(policy)
    except (TypeError, ValueError, AttributeError, LookupError, AssertionError) as error:
        raise damaged(Path(path)) from error
    return policy


def _check_soundness(policy: Policy) -> None:
    """Compiled code trusts its arrays, so a file's are checked, and then tried on one row."""
    count, hashed, columns = len(policy.actions), policy.encoder.layout == "hashed", policy.encoder.width
    sound = (
        0 < count == len(policy.prices) <= MAX_ACTIONS
        and all(isinstance(action, str) for action in policy.actions)
        and isinstance(policy.roles, Roles)
        and isinstance(policy.fingerprint, Fingerprint)
        and policy.label_type in _LABEL_TYPES
        and hashed == hasattr(policy.model, "scales")
    )
    for part, given in parts(policy.model, columns):
        sound &= getattr(part, "action_count", count) == count and getattr(part, "width", 1) in (1, count)
        sound &= not hasattr(part, "is_sound") or part.is_sound(given)
    if not sound:
        raise InputError("unsound arrays")
    row = np.zeros((1, 1 if hashed else columns))
    if not 0 <= policy.model.decide(row)[0] < count:
        raise InputError("an unknown action")
