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
from otree_cli.api.checks import UserMatrix
from otree_cli.core.arrays import Array, Floats, Ints, as_rows, dense, is_dense
from otree_cli.core.errors import InputError, check_number
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import EstimatesRewards, Explored, Policy, decide_in_blocks
from otree_cli.core.seeds import as_random
from otree_cli.deciding.decider import Decider
from otree_cli.evaluation.estimators import Evidence, estimate, snips
from otree_cli.evaluation.explanation import Explanation
from otree_cli.features.column_encoding import EncodingLayout, NumberColumn
from otree_cli.features.encoding import Encoder, fit_encoder
from otree_cli.features.selection import Features, Selection, select_features
from otree_cli.features.training_rows import TrainingRows, context_hashes
from otree_cli.io.frames import from_frame
from otree_cli.io.permissions import NO_LIMITS, Limits
from otree_cli.io.source import is_frame
from otree_cli.io.spelling import tidy
from otree_cli.logs.amounts import amount_ranks
from otree_cli.logs.roles import Roles
from otree_cli.logs.schema import LABEL_KINDS, Schema

EXPLAIN_ROWS = 256
EXPLAIN_COLUMNS = 200
"""`explain` needs contexts, so `_seen` keeps this many rows, unless they have more columns than this."""


class NotStartedError(InputError, NotFittedError):  # type: ignore[misc]
    pass


class Estimator(Algorithm, BaseEstimator):  # type: ignore[misc]
    # With metadata routing, the log follows unasked. The actions may also be scikit-learn's `y`.
    __metadata_request__fit = {"actions": True, "rewards": True, "propensities": True}  # noqa: RUF012
    __metadata_request__score = __metadata_request__fit

    _policy: Policy | None = None
    _encoder: Encoder | None = None
    """Set by fitting on a DataFrame, whose columns are then found by name."""
    _layout: EncodingLayout
    _seen: Features | None = None
    _limits: Limits = NO_LIMITS
    """Who may read the file that it was loaded from."""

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
        X = X if table else checks.check_matrix(X, gaps=self.layout == "codes")
        labels, codes = checks.check_actions(actions, X.shape[0])
        feedback = checks.check_feedback(rewards, propensities, len(codes), len(labels), self.needs_range)
        algorithm = self.resolve(Workload(len(codes), len(labels), X.shape[1]))
        encoder = None
        if table:
            features = select_features(table, Selection(list(table.columns)), ())[0]
            encoder = fit_encoder(features, algorithm.layout)
        else:
            features = Features.of_matrix(X) if is_dense(X) else Features(len(codes), {}, as_rows(X))
        encoded = encoder.encode(features) if encoder else _with_a_column(X)
        ranks = amount_ranks(list(map(str, labels.tolist())))
        log = Log(encoded, codes, *feedback, ActionSet(len(labels), ranks=ranks))
        policy = algorithm.train(log, as_random(self.random_state))
        self._reset(labels, X.shape[1], algorithm.layout)  # Only now, so that a failed fit loses nothing.
        self._policy = policy
        self._encoder = encoder
        for notice in algorithm.notices_:
            warnings.warn(notice, stacklevel=2)
        if table:
            self.feature_names_in_ = np.array(list(table.columns), object)
        if table or 0 < len(features.columns) <= EXPLAIN_COLUMNS:
            self._seen = features[np.arange(0, len(log), 1 + len(log) // EXPLAIN_ROWS)]
        self._add_training_rows(log.features, log.actions, log.rewards)
        return self

    def predict(self, X: UserMatrix) -> Array:
        """The best action for each row, with no exploring and no learning."""
        features = self._encode(X)
        return self.actions_[decide_in_blocks(self._fitted(features).decide, features, self._offered)]

    def probabilities(self, X: UserMatrix, epsilon: float = 0) -> Floats:
        """Each row's probability of each of `actions_`: `(1 - epsilon) * policy + epsilon * uniform`."""
        check_number("epsilon", epsilon, 0, 1)
        features = self._encode(X)
        distribution = self._fitted(features).distribution(features, self._offered)
        return Explored(distribution, self._offered, epsilon).table(len(self.actions_))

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
        rows = len(chosen)
        labels, codes = checks.check_actions(actions, rows)
        rewards, propensities = checks.check_feedback(rewards, propensities, rows, len(labels), bounded=False)
        unmodelled = np.zeros(rows)
        terms = snips(Evidence(rewards, (labels[codes] == chosen) / propensities, unmodelled, unmodelled))
        counts = np.ones(rows) if sample_weight is None else np.asarray(sample_weight)
        checks.check_length("sample_weight", counts, rows)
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

    def _add_training_rows(self, encoded: Any, actions: Ints, rewards: Floats) -> None:
        """Record the rows, so that `evaluate` can warn when it is given them."""
        self._training_rows.add(context_hashes(encoded), self._names(), actions, rewards)

    def _fitted(self, features: Any) -> Policy:
        if self._policy is None:
            raise NotStartedError(f"This {type(self).__name__} is not fitted yet. Call fit() or start().")
        return self._policy

    def _encode(self, X: UserMatrix) -> Any:
        if not hasattr(self, "actions_"):
            self._fitted(X)  # Raises NotStartedError.
        X = self._in_fitted_order(X)
        if self._encoder is None and self._layout in ("rows", "hashed"):
            rows = checks.check_rows(X, self.n_features_in_)
            return rows if self.n_features_in_ else as_rows(_with_a_column(rows))
        if self._encoder is None or not is_frame(X):
            X = checks.check_matrix(X, gaps=self._layout == "codes")
            checks.check_width(X, self.n_features_in_)
        if self._encoder is None:
            return _with_a_column(X)
        if not is_frame(X):
            import pandas as pd

            X = pd.DataFrame(dense(X), columns=self.feature_names_in_)
        return self._encoder.encode(self._encoder.read(from_frame(X)))

    def _in_fitted_order(self, X: UserMatrix) -> UserMatrix:
        """A DataFrame's columns in the order that `partial_fit` first saw. Any other `X` is unchanged."""
        named = self._encoder is None and hasattr(self, "feature_names_in_") and is_frame(X)
        return X[self.feature_names_in_] if named and set(self.feature_names_in_) <= set(X.columns) else X

    def _names(self) -> tuple[str, ...]:
        return tuple(map(self._name_of, self.actions_.tolist()))

    def _name_of(self, label: object) -> str:
        """A label as a log spells it."""
        name = tidy(str(label))
        return name.removesuffix(".0") if self.actions_.dtype.kind == "f" else name

    def _as_decider(self, explained: bool) -> Decider:
        """A decider that chooses as `self.predict` does, for `evaluate`, `predict` and `explain`."""
        policy = self._fitted(None)
        encoder = self._encoder
        unnamed = not hasattr(self, "feature_names_in_")
        if encoder is None:
            inputs = [f"x{n + 1}" for n in range(self.n_features_in_)] if unnamed else self.feature_names_in_
            columns = (NumberColumn(tidy(str(name)), math.nan, False, False) for name in inputs)
            layouts: dict[str, EncodingLayout] = {"hashed": "rows", "bins": "matrix"}
            encoder = Encoder(tuple(columns), None, layouts.get(self._layout, self._layout))
        names = self._names()
        label_type = LABEL_KINDS.get(np.array(self.actions_.tolist()).dtype.kind, "text")
        roles = Roles("action", "reward", False, "propensity")
        schema = Schema(roles, encoder, names, (0.0,) * len(names), label_type, unnamed=unnamed)
        decider = Decider(name_of(self), schema, policy, explores=False, training_rows=self._training_rows)
        decider.limits = self._limits
        if explained:
            importances = {}
            if seen := self._seen:
                cells = seen.columns
                if self._encoder is None:
                    cells = dict(
                        zip((column.name for column in encoder.columns), cells.values(), strict=True)
                    )
                importances = importances_of(decider, replace(seen, columns=cells), 0)
            decider.explanation = Explanation(tuple(importances.items()), (), trusted=False)
        return decider


def _with_a_column(X: UserMatrix) -> UserMatrix:
    """`X`, or one column of zeros if `X` has none, as an encoder would give."""
    return X if X.shape[1] else np.zeros((X.shape[0], 1))
