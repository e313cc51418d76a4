"""Compile hot loops with numba, cached on disk where there is a place to write."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.extending import intrinsic, is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])
_REORDERING = {"reassoc", "contract", "arcp", "nsz", "nnan"}


def kernel(function: Function) -> Function:
    """Compile on first call. Kernels check no bounds, so their callers must."""
    return _compile(function)


def bare_kernel(function: Function) -> Function:
    """A kernel that makes and returns no arrays, and so need not count references to any."""
    return _compile(function, _nrt=False)


def vector_kernel(function: Function) -> Function:
    """A kernel that may reorder its sums, so that the processor can do several terms at once.

    Its last digits depend on the processor, so it must grow no trees. It must never be given NaN.
    """
    return _compile(function, fastmath=_REORDERING)


def row_kernel(function: Function) -> Function:
    """A `vector_kernel` for one row of a loop. Like a `bare_kernel`, it makes and returns no arrays."""
    return _compile(function, fastmath=_REORDERING, _nrt=False, forceinline=True)


def finite_kernel(function: Function) -> Function:
    """A kernel that is never given NaN, so minima and maxima vectorise. Its results are exact."""
    return _compile(function, fastmath={"nsz", "nnan"})


def inlined(function: Function) -> Function:
    """A small step, pasted into the kernels that call it to spare them counting array references."""
    return cast(Function, numba.njit(function, inline="always"))


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """In a kernel, start to load `array[index]`, so that several misses of the cache overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind),
            [address, number(0), number(3), number(1)],
        )

    return numba.void(array, numba.uint64), generate


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    # numba's cache notices an edit to the function's own file only. So its name also stands for the files
    # whose kernels it may call, and an upgrade that changes those finds nothing stale.
    files = _reachable_files(function) - {function.__code__.co_filename}
    function.__qualname__ += f"_{zlib.crc32(''.join(map(_digest, sorted({__file__, *files}))).encode()):x}"
    try:
        return cast(Function, numba.njit(function, cache=True, **options))
    except RuntimeError:  # Neither the install nor the user's cache folder can be written to.
        return cast(Function, numba.njit(function, **options))


def _reachable_files(function: Callable[..., Any]) -> set[str]:
    """Its own, those of the kernels that its module imports, and so on."""
    files = set()
    waiting = [function]
    while waiting:
        caller = waiting.pop()
        if caller.__code__.co_filename not in files:
            files.add(caller.__code__.co_filename)
            waiting += [value.py_func for value in caller.__globals__.values() if is_jitted(value)]
    return files


@functools.cache
def _digest(file: str) -> str:
    return f"{zlib.crc32(Path(file).read_bytes()):x}"
