"""Processor instructions that numba has no word for. They work in kernels only, on any processor."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

WINDOW = 32
"""The number of cells that `bytes_between` and `at_most` look at."""
_BYTE = ir.IntType(8)
_INT32 = ir.IntType(32)
_WORD = ir.IntType(64)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any, place: int = 0) -> Any:
    """The address of `array[index]`, which are two arguments from `place` on, as a pointer to this kind."""
    data = context.make_array(signature.args[place])(context, builder, arguments[place]).data
    return builder.bitcast(builder.gep(data, [arguments[place + 1]]), kind.as_pointer())


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, WINDOW)(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, WINDOW)(None))


def _bit_mask(builder: Any, truths: Any) -> Any:
    return builder.zext(builder.bitcast(truths, ir.IntType(WINDOW)), _WORD)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start to load `array[index]`, so that several misses of the cache overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, _BYTE)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return numba.void(array, numba.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def word_at(typing_context: Any, text: Any, at: Any) -> Any:
    """The eight bytes from `text[at]`, the first in the lowest place. They must all be in the text."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, _WORD), align=1)

    return numba.uint64(text, numba.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def bytes_between(typing_context: Any, text: Any, at: Any, low: Any, high: Any) -> Any:
    """Bit i says whether `low <= text[at + i] <= high`. The whole `WINDOW` must be in the text."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_BYTE, WINDOW)
        window = builder.load(_address(context, builder, signature, arguments, vector), align=1)
        above_low = builder.sub(window, _broadcast(builder, arguments[2]))
        span = _broadcast(builder, builder.sub(arguments[3], arguments[2]))
        return _bit_mask(builder, builder.icmp_unsigned("<=", above_low, span))

    return numba.uint64(text, numba.uint64, numba.uint8, numba.uint8), generate


@intrinsic  # type: ignore[untyped-decorator]
def at_most(typing_context: Any, cells: Any, at: Any, limit: Any) -> Any:
    """Bit i says whether `cells[at + i] <= limit`, in single precision. The whole `WINDOW` must be there."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), WINDOW)
        window = builder.load(_address(context, builder, signature, arguments, vector), align=4)
        return _bit_mask(builder, builder.fcmp_ordered("<=", window, _broadcast(builder, arguments[2])))

    return numba.uint64(cells, numba.uint64, numba.float32), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_four(typing_context: Any, sums: Any, at: Any, terms: Any, start: Any) -> Any:
    """`sums[at : at + 4] += terms[start : start + 4]`, in double precision. All must be there."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), 4)
        target = _address(context, builder, signature, arguments, vector)
        source = _address(context, builder, signature, arguments, vector, place=2)
        added = builder.fadd(builder.load(target, align=8), builder.load(source, align=8))
        builder.store(added, target, align=8)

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
