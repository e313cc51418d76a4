"""The `Policy` that `fit`, `new_policy` and `load_policy` return. docs/reference.md has each method."""

import os
import warnings
from collections.abc import Hashable, Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from otree_cli.core.arrays import Array
from otree_cli.core.errors import Listener
from otree_cli.core.policy import Receipt
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.prediction import Prediction, PredictOptions
from otree_cli.deciding.single_row import decisions_for
from otree_cli.deciding.starting import new_decider
from otree_cli.io.source import Origin, is_frame
from otree_cli.logs.one_row import Context, Offered
from otree_cli.logs.options import LogOptions
from otree_cli.storage.policy_files import load_decider, save_decider

if TYPE_CHECKING:
    from pandas import DataFrame


class WarningListener(Listener):
    def notice(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)


class Policy:
    """A policy that takes raw rows: a DataFrame or a file, or for `decide` and `learn`, one row."""

    def __init__(self, decider: Decider) -> None:
        self._decider = decider

    def __repr__(self) -> str:
        return f"Policy(algorithm={self.algorithm!r}, {len(self.actions)} actions)"

    @property
    def algorithm(self) -> str:
        return self._decider.algorithm

    @property
    def actions(self) -> tuple[str, ...]:
        return self._decider.schema.actions

    def predict(
        self,
        contexts: Origin,
        *,
        decimal: str | None = None,
        encoding: str | None = None,
        eligible: str | None = None,
        action_features: "Origin | None" = None,
        budget: float | None = None,
        cap: Mapping[Hashable, float] | None = None,
    ) -> Array:
        """Each row's likeliest action, in the labels of the log."""
        reading = LogOptions.among(locals())
        options = PredictOptions(budget=budget, cap=cap)
        chunks = decisions_for(self._decider, contexts, reading, options, WarningListener())
        return np.concatenate([columns["action"] for columns in chunks])

    def scores(
        self,
        contexts: Origin,
        *,
        decimal: str | None = None,
        encoding: str | None = None,
        eligible: str | None = None,
        action_features: "Origin | None" = None,
    ) -> "DataFrame":
        """A column `score_ACTION` for each action: its expected reward or cost, net of prices."""
        prediction = self._prediction(contexts, locals())
        return as_frame(prediction.scores(), contexts)

    def probabilities(
        self,
        rows: Origin,
        epsilon: float | None = None,
        *,
        decimal: str | None = None,
        encoding: str | None = None,
        eligible: str | None = None,
        action_features: "Origin | None" = None,
    ) -> "DataFrame":
        """A column `probability_ACTION` for each action: its probability in `decide` with this `epsilon`."""
        prediction = self._prediction(rows, locals())
        return as_frame(prediction.probabilities(epsilon), rows).fillna(0.0)

    def decide(
        self, context: Context, actions: Offered = None, epsilon: float | None = None
    ) -> tuple[Hashable, float]:
        """An action for one mapping or one example of Vowpal Wabbit text, and its propensity.

        `epsilon` is by default 0, or for a policy from `new_policy` and for `thompson`, its floor.
        """
        return self._decider.decide(context, actions, epsilon)

    def learn(
        self,
        context: Context,
        action: Hashable,
        reward: float,
        propensity: float = 1.0,
        actions: Offered = None,
    ) -> Receipt | None:
        """Update an online policy in place. A cost is a negative reward. `thompson` returns a receipt."""
        return self._decider.learn(context, action, _plain(reward), propensity, actions)

    def correct(
        self, context: Context, action: Hashable, reward: float, receipt: Receipt, actions: Offered = None
    ) -> Receipt:
        """Give a row that `thompson` has learned another reward. Returns the row's new receipt."""
        return self._decider.correct(context, action, _plain(reward), receipt, actions)

    def save(self, path: str | os.PathLike[str]) -> None:
        save_decider(self._decider, Path(path))

    def _prediction(self, rows: Origin, keywords: Mapping[str, object]) -> Prediction:
        return Prediction(self._decider, rows, LogOptions.among(keywords), WarningListener())

    def _as_decider(self, explained: bool) -> Decider:
        return self._decider


def _plain(reward: float) -> float:
    """Money may come as a `Decimal`."""
    return float(reward) if isinstance(reward, Decimal) else reward


def new_policy(algo: str = "auto", actions: Iterable[Hashable] | None = None, **settings: object) -> Policy:
    """An online policy that has seen nothing. It takes in new actions and features as it learns.

    `auto` is `thompson`. The `settings` are the algorithm's, and `epsilon`: its chance of playing at random,
    which is by default 0.02 for `thompson` and 0.05 for the others.
    """
    return Policy(new_decider(algo, actions, settings))


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read a policy file. It holds numbers and text only, so loading it runs no code from it."""
    return Policy(load_decider(Path(path)))


def as_frame(chunks: Iterable[dict[str, Array]], rows: Any) -> "DataFrame":
    """The chunks as one DataFrame, with the input's index if the input was a DataFrame."""
    import pandas as pd

    frames = list(map(pd.DataFrame, chunks))
    frame = pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0]
    if is_frame(rows):
        frame.index = rows.index
    return frame
