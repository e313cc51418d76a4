"""Sparse rows, in the form that the compiled learners take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from otree_cli.core.arrays import Floats, Ints, is_dense


@dataclass(frozen=True)
class SparseRows:
    """Compressed sparse rows. The indices name features: column numbers, or hashes of names."""

    indptr: Ints
    indices: Ints
    values: Floats

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def take(self, rows: Ints) -> Self:
        lengths = np.diff(self.indptr)[rows]
        indptr = np.concatenate(([0], np.cumsum(lengths)))
        entries = np.repeat(self.indptr[rows] - indptr[:-1], lengths) + np.arange(indptr[-1])
        return replace(self, indptr=indptr, indices=self.indices[entries], values=self.values[entries])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        lengths = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)])
        indices = np.concatenate([part.indices for part in parts])
        return cls(np.cumsum(lengths), indices, np.concatenate([part.values for part in parts]))


def as_rows(matrix: Any) -> SparseRows:
    """A dense matrix keeps its zeros, which tell a learner that every row has the feature."""
    if not is_dense(matrix):
        return kernel_rows(SparseRows(matrix.indptr, matrix.indices, matrix.data))
    rows, columns = matrix.shape
    return kernel_rows(
        SparseRows(
            np.arange(rows + 1) * columns, np.tile(np.arange(columns, dtype=np.uint32), rows), matrix.ravel()
        )
    )


def kernel_rows(rows: SparseRows) -> SparseRows:
    """The same rows, in the types that the kernels are compiled for. A negative index turns huge."""
    indices = rows.indices.view(np.uint32) if rows.indices.dtype == np.int32 else rows.indices
    with np.errstate(over="ignore"):
        values = np.require(rows.values, np.float32, ["C", "W"])
    return SparseRows(
        np.require(rows.indptr, np.int64, ["C", "W"]), np.require(indices, np.uint32, ["C", "W"]), values
    )
