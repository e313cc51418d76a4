"""Contexts as a caller gives them: an array, a sparse matrix, or a DataFrame that may hold text and gaps."""

from typing import Any

from otree_cli.algorithms.checks import check_matrix
from otree_cli.core.arrays import Matrix
from otree_cli.core.errors import InputError
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.selection import Selection, select_features
from otree_cli.io.source import is_frame
from otree_cli.io.table import from_frame


class ContextReader:
    """Learns a DataFrame's columns from the training rows, and finds them by name in later ones."""

    def fit(self, X: Any) -> Matrix:
        self._encoder = None
        if not is_frame(X):
            matrix = check_matrix(X)
            self.columns = matrix.shape[1]
            return matrix
        table = from_frame(X)
        features, _ = select_features(table, Selection(list(table.columns)), ())
        self._encoder, self._names, self.columns = fit_encoder(features), list(table.columns), X.shape[1]
        return self._encoder.encode(features)

    def read(self, X: Any) -> Matrix:
        if self._encoder is None or not is_frame(X):
            X = check_matrix(X)
            if X.shape[1] != self.columns:
                raise InputError(f"X has {X.shape[1]} features, but the policy was fitted on {self.columns}.")
        if self._encoder is None:
            return X
        import pandas as pd

        frame = X if is_frame(X) else pd.DataFrame(X, columns=self._names)
        return self._encoder.encode(self._encoder.read(from_frame(frame)))
