"""Names for the array types that pass between layers."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Element types are for the reader: NumPy's stubs cannot follow them through mixed arithmetic.
Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = Array
Ints: TypeAlias = Array
Bools: TypeAlias = Array
Texts: TypeAlias = Array

Matrix: TypeAlias = Any
"""Encoded features: a C-ordered float64 array, or a SciPy CSR matrix with sorted 32-bit indices."""

TEXT = np.dtypes.StringDType()


def is_dense(features: Matrix) -> bool:
    return isinstance(features, np.ndarray)


def rows_by_group(groups: Ints, count: int) -> list[Ints]:
    """For each group 0..count-1, the rows that belong to it, ascending."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.cumsum(np.bincount(groups, minlength=count))[:-1])


def dense(features: Matrix) -> Floats:
    return np.asarray(features if is_dense(features) else features.toarray())
