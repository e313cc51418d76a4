"""A policy that takes a user's rows as they are, and its file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import otree_cli
from otree_cli.api.options import LogOptions, match_labels
from otree_cli.core.arrays import Array, Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ACTIONS
from otree_cli.core.model import decide_in_blocks
from otree_cli.core.rows import SparseRows, kernel_rows
from otree_cli.features.encoding import SparseEncoder, TableEncoder
from otree_cli.features.hashing import Fingerprint, HashEncoder
from otree_cli.features.roles import Roles
from otree_cli.features.selection import Features
from otree_cli.io.source import Input
from otree_cli.io.table import Dialect, Table
from otree_cli.models.storage import damaged, parts, read_models, write_models

Encoder = TableEncoder | SparseEncoder | HashEncoder
_LABEL_TYPES: dict[str, Any] = {"text": str, "int": int, "float": float, "bool": "True".__eq__}


@dataclass(frozen=True, repr=False)
class Policy:
    """What `fit` makes and `load_policy` reads. `algorithm`, `actions`, `predict` and `save` are public.

    The fields are those of the policy file: see docs/policy-files.md.
    """

    algorithm: str
    actions: tuple[str, ...]
    label_type: str
    encoder: Encoder
    model: Any
    roles: Roles
    prices: tuple[float, ...]
    reward_range: tuple[float, float]
    trusted: tuple[str, ...]
    """Features that the user named, and so vouched for."""
    fingerprint: Fingerprint
    decimal_comma: bool

    def __repr__(self) -> str:
        return f"Policy(algorithm={self.algorithm!r}, {len(self.actions)} actions)"

    def predict(self, contexts: Any, *, decimal: str | None = None) -> Array:
        """An action for each row of a DataFrame or a file, in the labels of the log."""
        codes = np.concatenate(
            [self._decide(chunk) for chunk in Input(contexts, decimal, self.decimal_comma).chunks()]
        )
        if self.label_type == "text":
            return np.asarray(np.array(self.actions, object)[codes])
        return np.asarray(np.array([_LABEL_TYPES[self.label_type](action) for action in self.actions])[codes])

    def save(self, path: str | os.PathLike[str]) -> None:
        write_models(Path(path), {"written_by": otree_cli.__version__} | vars(self))

    def _decide(self, table: Table) -> Ints:
        return decide(self.encoder, self.model, self.encoder.read(table), len(self.actions))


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


def decide(encoder: Encoder, model: Any, features: Features, action_count: int) -> Ints:
    if isinstance(encoder, HashEncoder):
        return np.asarray(model.decide(kernel_rows(encoder.encode(features))))
    return decide_in_blocks(model, encoder.encode(features), action_count)


def prices_for(policy: Policy | None, options: LogOptions, actions: list[str]) -> Floats:
    """The prices that the user gives now, or else those that the policy was fitted with."""
    if policy is None or options.action_cost:
        return options.prices(actions)
    return np.array([*policy.prices, 0.0])[match_labels(actions, policy.actions)]


def read_numbers_quickly(dialect: Dialect, encoder: Encoder, table: Table, *spelled: str) -> None:
    """Let the reader skip the spelling of numeric features from now on, except in the `spelled` columns."""
    numeric = [name for name, kind in encoder.kinds.items() if kind != "text"]
    dialect.plain_numbers = frozenset(found for name in numeric if (found := table.find(name))) - set(spelled)


def _check_soundness(policy: Policy) -> None:
    """Compiled code trusts its arrays, so a file's are checked, and then tried on one row."""
    count, hashed = len(policy.actions), isinstance(policy.encoder, HashEncoder)
    columns = 0 if isinstance(policy.encoder, HashEncoder) else policy.encoder.width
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
    if hashed:
        row: Any = kernel_rows(SparseRows(np.arange(2), np.zeros(1), np.ones(1)))
    elif isinstance(policy.encoder, SparseEncoder):
        row = policy.encoder.encode(
            Features(1, {}, SparseRows(np.arange(2), np.zeros(1, np.uint32), np.ones(1)))
        )
    else:
        row = np.zeros((1, columns))
    if not 0 <= policy.model.decide(row)[0] < count:
        raise InputError("an unknown action")
