"""What all policies that play a round at a time have in common. Nothing here imports scikit-learn."""

import inspect
import os
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from otree_cli.algorithms.checks import UserMatrix, check_actions, check_matrix
from otree_cli.algorithms.saving import load_player, save_player
from otree_cli.core.arrays import Array, Ints
from otree_cli.core.errors import InputError, check_number, check_whole
from otree_cli.core.limits import LARGEST_NUMBER, check_limit
from otree_cli.core.rows import SparseRows, as_rows
from otree_cli.core.seeds import RandomState, as_random


class OnlinePolicy:
    """Call `start`, and then `play_stream`, or `play` and `learn` by turns. Both ways give the same result.

    A context is a row of an array or of a sparse matrix.
    """

    needs_range: ClassVar[bool] = True
    random_state: RandomState

    def start(self, actions: int | Iterable[Hashable], n_features: int) -> Self:
        """Forget everything, and get ready for these action labels, or for this many numbered ones."""
        self.check_settings()
        check_whole("n_features", n_features, 0, 2**32)
        labels = np.arange(actions) if isinstance(actions, int | np.integer) else list(actions)
        self.actions_, _ = check_actions(labels, len(labels))
        if not len(labels):
            raise InputError("There must be at least one action.")
        self.n_features_in_ = n_features
        self.rounds_ = 0
        self._random = as_random(self.random_state)
        self._start()
        return self

    def play(self, x: UserMatrix) -> tuple[Hashable, float]:
        """The action for one context, and the probability with which it was chosen."""
        action, propensity = self._play(self._one_row(x))
        return self.actions_[action : action + 1].tolist()[0], float(propensity)

    def play_stream(self, X: UserMatrix, labels: ArrayLike | Sequence[Hashable]) -> Array:
        """Play and learn from each row in turn, and return the actions played.

        A bandit learner is told only whether it played the label.
        """
        rows = self._rows(X)
        played = np.empty(len(rows), np.int64)
        self._stream(rows, self._encode(labels, len(rows), "labels"), played)
        self.rounds_ += len(rows)
        return self.actions_[played]

    def predict(self, X: UserMatrix) -> Array:
        """The best action for each row, with no exploring and no learning."""
        rows = self._rows(X, playing=False)
        return self.actions_[self._decide(rows)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that it has learned, so that `load` can play on from here."""
        save_player(self, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cast(Self, load_player(cls, Path(path)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise InputError(f"{type(self).__name__} has no parameter {min(unknown)!r}.")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.get_params().items())
        return f"{type(self).__name__}({settings})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.base import BaseEstimator

        tags = BaseEstimator().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def check_settings(self) -> None:
        """Raise InputError for a wrong setting."""

    def _start(self) -> None:
        raise NotImplementedError

    def _decide(self, rows: SparseRows) -> Ints:
        raise NotImplementedError

    def _play(self, row: SparseRows) -> tuple[int, float]:
        return int(self._decide(row)[0]), 1.0

    def _stream(self, rows: SparseRows, labels: Ints, played: Ints) -> None:
        raise NotImplementedError

    def _new_weights(self, columns: int) -> Array:
        size = self.n_features_in_ * columns
        check_limit(type(self).__name__, size, 2**29, "weights", "Use offset-linear, which hashes them.")
        return np.zeros((self.n_features_in_, columns))

    def _encode(self, labels: ArrayLike | Sequence[Hashable], rows: int, name: str) -> Ints:
        distinct, codes = check_actions(labels, rows, name)
        known = {label: code for code, label in enumerate(self.actions_.tolist())}
        if unknown := [label for label in distinct.tolist() if label not in known]:
            raise InputError(f"{unknown[0]!r} is not one of the actions given to start().")
        return np.array([known[label] for label in distinct.tolist()], np.int64)[codes]

    def _one_row(self, x: UserMatrix) -> SparseRows:
        x = x if hasattr(x, "tocsr") or isinstance(x, SparseRows) else np.asarray(x)
        rows = self._rows(x.reshape((1, x.shape[0])) if len(x.shape) == 1 else x)
        if len(rows) != 1:
            raise InputError(f"A round has one context, not {len(rows)}.")
        return rows

    def _rows(self, X: UserMatrix, *, playing: bool = True) -> SparseRows:
        """Everything that compiled code takes on trust is checked here."""
        if not hasattr(self, "actions_"):
            raise InputError(f"This {type(self).__name__} is not fitted yet. Call start() first.")
        if not isinstance(X, SparseRows):
            X = X.tocsr() if hasattr(X, "tocsr") and X.ndim == 2 else check_matrix(X)
            if X.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {X.shape[1]} features, but the policy expects {self.n_features_in_}."
                )
        rows = as_rows(X)
        lengths = np.diff(rows.indptr)
        if (
            rows.indptr[0] != 0
            or lengths.min(initial=0) < 0
            or not rows.indptr[-1] == len(rows.indices) == len(rows.values)
        ):
            raise InputError("X is a malformed sparse matrix.")
        if len(rows.indices) and int(rows.indices.max()) >= self.n_features_in_:
            raise InputError(
                f"A feature index is out of range: the policy has {self.n_features_in_} features."
            )
        if not -LARGEST_NUMBER <= rows.values.min(initial=0) <= rows.values.max(initial=0) <= LARGEST_NUMBER:
            raise InputError("X holds NaN or an infinite value.")
        if playing and not lengths.all():
            raise InputError(f"Row {lengths.argmin()} is empty: a round needs at least one feature.")
        return rows


class BanditPolicy(OnlinePolicy):
    def learn(self, x: UserMatrix, action: Hashable, reward: float, propensity: float = 1.0) -> Self:
        """Learn what the action that `play` gave has paid, in [0, 1]."""
        row = self._one_row(x)
        reward = float(reward) if isinstance(reward, bool | np.bool_) else reward
        check_number("reward", reward, *((0, 1) if self.needs_range else (-LARGEST_NUMBER, LARGEST_NUMBER)))
        check_number("propensity", propensity, 1e-30, 1)
        self._update(row, int(self._encode([action], 1, "action")[0]), float(reward), float(propensity))
        self.rounds_ += 1
        return self

    def _update(self, row: SparseRows, action: int, reward: float, propensity: float) -> None:
        raise NotImplementedError
