"""Names for the array types that pass between layers."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix
    from typing_extensions import TypeIs

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""Labels or cells, whose type is the user's."""
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Texts: TypeAlias = np.ndarray[Any, np.dtypes.StringDType]

Matrix: TypeAlias = "Floats | csr_matrix"
"""Encoded features: a C-ordered float64 array, or a SciPy CSR matrix with sorted 32-bit indices."""

TEXT = np.dtypes.StringDType()


def is_dense(features: object) -> "TypeIs[Floats]":
    return isinstance(features, np.ndarray)


def dense(features: Matrix) -> Floats:
    return np.asarray(features if is_dense(features) else features.toarray())


def rows_by_group(groups: Ints, count: int) -> list[Ints]:
    """For each group 0..count-1, the rows that belong to it, ascending."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.cumsum(np.bincount(groups, minlength=count))[:-1])


def sum_by_group(groups: Ints, terms: Floats, count: int = 0) -> Floats:
    return np.asarray(np.bincount(groups, terms, count), np.float64)
