"""Compile hot loops with numba, cached on disk where there is a place to write."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first call. Kernels check no bounds, so their callers must."""
    return _compile(function)


def bare_kernel(function: Function) -> Function:
    """A kernel that makes no arrays, and so need not count references to any."""
    return _compile(function, _nrt=False)


def vector_kernel(function: Function) -> Function:
    """A kernel that may reorder its sums, so that the processor can do several terms at once.

    Its last digits depend on the processor, so it must grow no trees. It must never be given NaN.
    """
    return _compile(function, fastmath={"reassoc", "contract", "arcp", "nsz", "nnan"})


def finite_kernel(function: Function) -> Function:
    """A kernel that is never given NaN, so minima and maxima vectorise. Its results are exact."""
    return _compile(function, fastmath={"nsz", "nnan"})


def inlined(function: Function) -> Function:
    """A small step, pasted into the kernels that call it to spare them counting array references."""
    return cast(Function, numba.njit(function, inline="always"))


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(function, cache=True, **options))
    except RuntimeError:  # Neither the install nor the user's cache folder can be written to.
        return cast(Function, numba.njit(function, **options))
