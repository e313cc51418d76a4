"""Sixteen numbers that a kernel holds in the processor's vector registers, on any processor.

numba keeps an array in memory, where each step of a running minimum or sum waits for the one before.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, models, register_model

from otree_cli.core.arrays import Array
from otree_cli.core.instructions import CACHE_LINE, address_of, broadcast

LANES = 16


def aligned_zeros(lines: int, dtype: type) -> Array:
    """So many times `LANES` cells that start a cache line each. Lanes that straddle two lines are slow."""
    cells: Array = np.zeros((lines + 1) * LANES, dtype)
    return cells[-cells.ctypes.data % CACHE_LINE // cells.itemsize :][: lines * LANES]


class _Lanes(numba.types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


@intrinsic  # type: ignore[untyped-decorator]
def load(typing_context: Any, array: Any, at: Any) -> Any:
    """`array[at : at + LANES]`, which must all be there."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(address_of(context, builder, signature, arguments, kind), align=1)

    return _Lanes(array.dtype)(array, numba.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(typing_context: Any, array: Any, at: Any, lanes: Any) -> Any:
    """`array[at : at + LANES] = lanes`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = address_of(context, builder, signature, arguments, arguments[2].type)
        builder.store(arguments[2], address, align=1)

    return numba.void(array, numba.uint64, _Lanes(array.dtype)), generate


@intrinsic  # type: ignore[untyped-decorator]
def zeros_for(typing_context: Any, array: Any) -> Any:
    """Lanes of 0, of the array's type."""
    return _Lanes(array.dtype)(array), lambda context, _, signature, __: context.get_constant_null(
        signature.return_type
    )


def _pick(comparison: str) -> Any:
    def pick(typing_context: Any, one: Any, other: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *arguments), *arguments)

        return one(one, one), generate

    return intrinsic(pick)


lower = _pick("<")
higher = _pick(">")


@intrinsic  # type: ignore[untyped-decorator]
def count_below(typing_context: Any, lanes: Any, limit: Any) -> Any:
    """How many of the lanes are below the limit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        are_below = builder.fcmp_ordered("<", arguments[0], broadcast(builder, arguments[1], LANES))
        return builder.ctpop(builder.zext(builder.bitcast(are_below, ir.IntType(LANES)), ir.IntType(64)))

    return numba.uint64(lanes, lanes.dtype), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_up_to(typing_context: Any, sums: Any, term: Any, cells: Any, cuts: Any) -> Any:
    """`sums + term * (cells <= cuts)`, for whole `sums`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        added = builder.add(arguments[0], broadcast(builder, arguments[1], LANES))
        return builder.select(builder.fcmp_ordered("<=", *arguments[2:]), added, arguments[0])

    return sums(sums, sums.dtype, cells, cells), generate
