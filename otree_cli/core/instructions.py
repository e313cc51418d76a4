"""Instructions that numba has no word for, or a slow one. They work in kernels only, on any processor."""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from otree_cli.core.arrays import Array

WINDOW = 32
"""The number of bytes that `bytes_between` looks at."""
CACHE_LINE = 64
_BYTE = ir.IntType(8)
_INT32 = ir.IntType(32)
_WORD = ir.IntType(64)


def address_of(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any, place: int = 0) -> Any:
    """The address of `array[index]`, which are two arguments from `place` on, as a pointer to this kind."""
    data = context.make_array(signature.args[place])(context, builder, arguments[place]).data
    return builder.bitcast(builder.gep(data, [arguments[place + 1]]), kind.as_pointer())


def broadcast(builder: Any, value: Any, count: int = WINDOW) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, count)(None))


def _allocator(clears: bool) -> Callable[[Any, Any], Array]:
    def allocate(typing_context: Any, shape: Any, dtype: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array = context.make_array(signature.return_type)(context, builder)
            sizes = cgutils.unpack_tuple(builder, arguments[0]) if is_tuple else arguments[:1]
            strides = [_WORD(context.get_abi_sizeof(array.data.type.pointee))]
            for size in reversed(sizes):
                strides.insert(0, builder.mul(strides[0], size))
            memory = context.nrt.meminfo_alloc_aligned(builder, strides[0], CACHE_LINE)
            data = builder.bitcast(context.nrt.meminfo_data(builder, memory), array.data.type)
            if clears:
                cgutils.memset(builder, data, strides[0], 0)
            context.populate_array(
                array, data=data, shape=sizes, strides=strides[1:], itemsize=strides[-1], meminfo=memory
            )
            return array._getvalue()

        is_tuple = isinstance(shape, numba.types.BaseTuple)
        sizes = numba.types.UniTuple(numba.int64, len(shape)) if is_tuple else numba.int64
        return numba.types.Array(dtype.dtype, len(shape) if is_tuple else 1, "C")(sizes, dtype), generate

    return cast(Callable[[Any, Any], Array], intrinsic(allocate))


# numba takes up to a seventh of a second to compile NumPy's own for each type of array.
empty = _allocator(clears=False)
zeros = _allocator(clears=True)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start to load `array[index]`, so that several misses of the cache overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = address_of(context, builder, signature, arguments, _BYTE)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return numba.void(array, numba.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def word_at(typing_context: Any, text: Any, at: Any) -> Any:
    """The eight bytes from `text[at]`, the first in the lowest place. They must all be in the text."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address_of(context, builder, signature, arguments, _WORD), align=1)

    return numba.uint64(text, numba.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def bytes_between(typing_context: Any, text: Any, at: Any, low: Any, high: Any) -> Any:
    """Bit i says whether `low <= text[at + i] <= high`. The whole `WINDOW` must be in the text."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_BYTE, WINDOW)
        window = builder.load(address_of(context, builder, signature, arguments, vector), align=1)
        above_low = builder.sub(window, broadcast(builder, arguments[2]))
        span = broadcast(builder, builder.sub(arguments[3], arguments[2]))
        are_between = builder.icmp_unsigned("<=", above_low, span)
        return builder.zext(builder.bitcast(are_between, ir.IntType(WINDOW)), _WORD)

    return numba.uint64(text, numba.uint64, numba.uint8, numba.uint8), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_four(typing_context: Any, sums: Any, at: Any, terms: Any, start: Any) -> Any:
    """`sums[at : at + 4] += terms[start : start + 4]`, for floats of one type. All must be there."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(context.get_value_type(sums.dtype), 4)
        target = address_of(context, builder, signature, arguments, vector)
        source = address_of(context, builder, signature, arguments, vector, place=2)
        added = builder.fadd(builder.load(target, align=4), builder.load(source, align=4))
        builder.store(added, target, align=4)

    return numba.void(sums, numba.uint64, terms, numba.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def count_bits(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return numba.int64(numba.uint64), generate


def _zeros_at_one_end(instruction: str) -> Any:
    def count(typing_context: Any, bits: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(arguments[0], ir.IntType(1)(0))

        return bits(bits), generate

    return intrinsic(count)


trailing_zeros = _zeros_at_one_end("cttz")
leading_zeros = _zeros_at_one_end("ctlz")
