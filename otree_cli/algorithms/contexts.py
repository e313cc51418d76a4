"""Contexts as a caller gives them: an array, a sparse matrix, or a DataFrame that may hold text and gaps."""

import numpy as np

from otree_cli.algorithms.checks import UserMatrix, check_matrix
from otree_cli.core.arrays import Matrix
from otree_cli.core.errors import InputError
from otree_cli.core.rows import SparseRows
from otree_cli.features.encoding import EncodingLayout, fit_encoder
from otree_cli.features.selection import Selection, select_features
from otree_cli.io.source import is_frame
from otree_cli.io.table import from_frame


class ContextReader:
    """Learns a DataFrame's columns from the training rows, and finds them by name in later ones."""

    def __init__(self, X: UserMatrix, layout: EncodingLayout) -> None:
        self.names: list[str] | None = None
        self._encoder = None
        if is_frame(X):
            table = from_frame(X)
            features, _ = select_features(table, Selection(list(table.columns)), ())
            self.names = list(table.columns)
            self._encoder = fit_encoder(features, layout)
        self._gaps = layout == "codes"
        self.columns = X.shape[1] if self.names is not None else self._checked(X).shape[1]

    def _checked(self, X: UserMatrix) -> "Matrix | SparseRows":
        """Hashed rows come from our own encoder."""
        return X if isinstance(X, SparseRows) else check_matrix(X, gaps=self._gaps)

    def read(self, X: UserMatrix) -> "Matrix | SparseRows":
        if self._encoder is None or not is_frame(X):
            X = self._checked(X)
            if X.shape[1] != self.columns:
                raise InputError(f"X has {X.shape[1]} features, but the policy was fitted on {self.columns}.")
        if self._encoder is None:
            return X if self.columns else np.zeros((X.shape[0], 1))
        import pandas as pd

        frame = X if is_frame(X) else pd.DataFrame(X, columns=self.names)
        return self._encoder.encode(self._encoder.read(from_frame(frame)))
