"""An algorithm in scikit-learn's style: arrays and DataFrames in, the caller's own labels out."""

import math
import warnings
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from otree_cli.algorithms.base import Algorithm, Workload
from otree_cli.algorithms.registry import name_of
from otree_cli.analysis.explaining import importances_of
from otree_cli.api import checks
from otree_cli.api.checks import UserMatrix, check_actions, check_feedback, check_matrix
from otree_cli.core.arrays import Array, Floats, Ints, as_rows, dense, is_dense
from otree_cli.core.errors import InputError, check_number
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import EstimatesRewards, Explored, Policy, decide_in_blocks
from otree_cli.core.seeds import as_random
from otree_cli.deciding.decider import Decider
from otree_cli.evaluation.estimators import Evidence, estimate, snips
from otree_cli.evaluation.explanation import Explanation
from otree_cli.features.encoding import Encoder, EncodingLayout, NumberColumn, fit_encoder
from otree_cli.features.selection import Features, Selection, select_features
from otree_cli.features.training_rows import TrainingRows, context_hashes
from otree_cli.io.frames import from_frame
from otree_cli.io.source import is_frame
from otree_cli.io.spelling import tidy
from otree_cli.io.table import Table
from otree_cli.logs.roles import Roles
from otree_cli.logs.schema import LABEL_KINDS, Schema

SEEN_ROWS = 256
SEEN_COLUMNS = 200
"""So many contexts are kept for `explain`, if they are no wider than this."""


class NotStartedError(InputError, NotFittedError):  # type: ignore[misc]
    pass


class Estimator(Algorithm, BaseEstimator):  # type: ignore[misc]
    # With metadata routing, the log follows unasked. The actions may also be scikit-learn's `y`.
    __metadata_request__fit = {"actions": True, "rewards": True, "propensities": True}  # noqa: RUF012
    __metadata_request__score = __metadata_request__fit

    _policy: Policy | None = None
    _encoder: Encoder | None = None
    """For a DataFrame, whose columns are then found by name."""
    _layout: EncodingLayout
    _seen: Features | None = None

    def fit(
        self, X: UserMatrix, actions: ArrayLike, rewards: ArrayLike, propensities: ArrayLike | None = None
    ) -> Self:
        """Learn from a log.

        Args:
            X: contexts of shape (rows, features): an array, a sparse matrix or a DataFrame. A DataFrame
                may hold text and missing values.
            actions: the label of each row's logged action.
            rewards: what it paid, in [0, 1]. `Shortlist` takes any numbers.
            propensities: the probability that it had. None means uniform over the logged actions.
        """
        self.check_settings()
        table = from_frame(X) if is_frame(X) else None
        X = X if table else check_matrix(X, gaps=self.layout == "codes")
        labels, codes = check_actions(actions, X.shape[0])
        feedback = check_feedback(rewards, propensities, len(codes), len(labels), bounded=self.needs_range)
        algorithm = self.resolve(Workload(len(codes), len(labels), X.shape[1]))
        encoder = None
        if table:
            features = select_features(table, Selection(list(table.columns)), ())[0]
            encoder = fit_encoder(features, algorithm.layout)
        else:
            features = Features.of_matrix(X) if is_dense(X) else Features(len(codes), {}, as_rows(X))
        encoded = encoder.encode(features) if encoder else _with_a_column(X)
        log = Log(encoded, codes, *feedback, ActionSet(len(labels)))
        policy = algorithm.train(log, as_random(self.random_state))
        self._reset(labels, X.shape[1], algorithm.layout)  # Only now, so that a failed fit loses nothing.
        self._policy = policy
        self._encoder = encoder
        for notice in algorithm.notices_:
            warnings.warn(notice, stacklevel=2)
        if table:
            self.feature_names_in_ = np.array(list(table.columns), object)
        if table or 0 < len(features.columns) <= SEEN_COLUMNS:
            self._seen = features[np.arange(0, len(log), 1 + len(log) // SEEN_ROWS)]
        self._note(log.features, log.actions, log.rewards)
        return self

    def predict(self, X: UserMatrix) -> Array:
        """The best action for each row, with no exploring and no learning."""
        features = self._encode(X)
        return self.actions_[decide_in_blocks(self._fitted(features).decide, features, self._offered)]

    def probabilities(self, X: UserMatrix, epsilon: float = 0) -> Floats:
        """Each row's chance of each of `actions_` in play. With chance `epsilon` any is played."""
        check_number("epsilon", epsilon, 0, 1)
        features = self._encode(X)
        own = self._fitted(features).distribution(features, self._offered)
        return Explored(own, self._offered, epsilon).table(len(self.actions_))

    @available_if(lambda self: self.estimates_rewards)  # type: ignore[untyped-decorator]
    def decision_function(self, X: UserMatrix) -> Floats:
        """Each row's expected reward for each of `actions_`."""
        features = self._encode(X)
        if not isinstance(policy := self._fitted(features), EstimatesRewards):
            raise InputError("The player that auto chose has no scores. Use Shortlist.")
        return policy.scores(features, self._offered)

    def score(
        self,
        X: UserMatrix,
        actions: ArrayLike,
        rewards: ArrayLike | None = None,
        propensities: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The mean reward that the policy would have earned on a log, by self-normalised IPS."""
        if rewards is None:
            raise InputError("score needs rewards. Call sklearn.set_config(enable_metadata_routing=True).")
        chosen = self.predict(X)
        labels, codes = check_actions(actions, len(chosen))
        paid, chances = check_feedback(rewards, propensities, len(codes), len(labels), bounded=False)
        unmodelled = np.zeros(len(paid))
        terms = snips(Evidence(paid, (labels[codes] == chosen) / chances, unmodelled, unmodelled))
        counts = np.ones(len(paid)) if sample_weight is None else np.asarray(sample_weight)
        checks.check_length("sample_weight", counts, len(paid))
        return estimate(terms.by_row(counts)).value

    def set_params(self, **params: Any) -> Self:
        try:
            return cast(Self, super().set_params(**params))
        except ValueError as error:
            raise InputError(str(error)) from None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _reset(self, labels: Array, width: int, layout: EncodingLayout) -> None:
        for name in ("_policy", "_encoder", "_seen", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self.actions_ = labels
        self.n_features_in_ = width
        self._layout = layout
        self._offered = ActionSet(len(labels))
        self._training_rows = TrainingRows()

    def _note(self, encoded: Any, actions: Ints, rewards: Floats) -> None:
        """So that `evaluate` knows these rows for training rows."""
        self._training_rows.add(context_hashes(encoded), self._names(), actions, rewards)

    def _fitted(self, features: Any) -> Policy:
        if self._policy is None:
            raise NotStartedError(f"This {type(self).__name__} is not fitted yet. Call fit() or start().")
        return self._policy

    def _encode(self, X: UserMatrix) -> Any:
        if not hasattr(self, "actions_"):
            self._fitted(X)
        X = self._in_order(X)
        if self._encoder is None and self._layout in ("rows", "hashed"):
            rows = checks.check_rows(X, self.n_features_in_)
            return rows if self.n_features_in_ else as_rows(_with_a_column(rows))
        if self._encoder is None or not is_frame(X):
            X = check_matrix(X, gaps=self._layout == "codes")
            checks.check_width(X, self.n_features_in_)
        if self._encoder is None:
            return _with_a_column(X)
        return self._encoder.encode(self._encoder.read(self._as_table(X)))

    def _as_table(self, X: UserMatrix) -> Table:
        import pandas as pd

        if is_frame(X):
            return from_frame(X)
        frame = pd.DataFrame(dense(check_matrix(X, gaps=True)), columns=self.feature_names_in_)
        return from_frame(frame)

    def _in_order(self, X: UserMatrix) -> UserMatrix:
        """A player that was started on numbers finds them by name, once a DataFrame has named them."""
        named = self._encoder is None and hasattr(self, "feature_names_in_") and is_frame(X)
        return X[self.feature_names_in_] if named and set(self.feature_names_in_) <= set(X.columns) else X

    def _names(self) -> tuple[str, ...]:
        return tuple(map(self._name_of, self.actions_.tolist()))

    def _name_of(self, label: object) -> str:
        """A label as a log spells it."""
        name = tidy(str(label))
        return name.removesuffix(".0") if self.actions_.dtype.kind == "f" else name

    def _as_decider(self, explained: bool) -> Decider:
        """For `evaluate`, `predict` and `explain`, which then choose as the class's own `predict` does."""
        policy = self._fitted(None)
        encoder = self._encoder
        unnamed = not hasattr(self, "feature_names_in_")
        if encoder is None:
            given = [f"x{n + 1}" for n in range(self.n_features_in_)] if unnamed else self.feature_names_in_
            columns = (NumberColumn(tidy(str(name)), math.nan, False, False) for name in given)
            encoder = Encoder(tuple(columns), None, "rows" if self._layout == "hashed" else self._layout)
        names = self._names()
        label_type = LABEL_KINDS.get(np.array(self.actions_.tolist()).dtype.kind, "text")
        roles = Roles("action", "reward", False, "propensity")
        schema = Schema(roles, encoder, names, (0.0,) * len(names), label_type, unnamed=unnamed)
        decider = Decider(name_of(self), schema, policy, explores=False, training_rows=self._training_rows)
        if explained:
            importances = {}
            if seen := self._seen:
                cells = {own.name: c for own, c in zip(encoder.columns, seen.columns.values(), strict=True)}
                importances = importances_of(decider, replace(seen, columns=cells), 0)
            decider.explanation = Explanation(tuple(importances.items()), (), trusted=False)
        return decider


def _with_a_column(X: UserMatrix) -> UserMatrix:
    """With no features there is still one column, as from an encoder."""
    return X if X.shape[1] else np.zeros((X.shape[0], 1))
