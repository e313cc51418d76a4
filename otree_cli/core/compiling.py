"""Compile hot loops with numba, cached on disk where there is a place to write.

`numba.core`, `_cache`, `_nrt` and `get_call_template` are numba's internals, so pyproject.toml sets a ceiling
on its version.
"""

import functools
import logging
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])
_REORDERING = {"reassoc", "contract", "arcp", "nsz", "nnan"}
_SHARED = [str(Path(__file__).with_name(f"{name}.py")) for name in ("compiling", "instructions", "lanes")]
"""Files that any kernel may depend on."""
_versions: dict[str, int] = {}


def kernel(function: Function) -> Function:
    """Compile on first call. Kernels check no bounds, so their callers must."""
    return _compile(function)


def bare_kernel(function: Function) -> Function:
    """A kernel that makes and returns no arrays, and so need not count references to any."""
    return _compile(function, _nrt=False)


def pasted_kernel(function: Function) -> Function:
    """A `bare_kernel` that is pasted into its callers, which spares passing each field of each array."""
    return _compile(function, _nrt=False, forceinline=True)


def vector_kernel(function: Function) -> Function:
    """A kernel that may reorder its sums, so that the processor can do several terms at once.

    Its last digits depend on the processor, so it must grow no trees. It must never be given NaN.
    """
    return _compile(function, fastmath=_REORDERING)


def row_kernel(function: Function) -> Function:
    """A `vector_kernel` for one row of a loop. Like a `bare_kernel`, it makes and returns no arrays."""
    return _compile(function, fastmath=_REORDERING, _nrt=False, forceinline=True)


def inlined(function: Function) -> Function:
    """A small step, pasted into the kernels that call it to spare them counting array references."""
    return cast(Function, numba.njit(function, inline="always"))


class _LazyCache:
    """A wrapper of one function's cache, which does nothing until the function is first called.

    numba's cache imports the whole compiler, with SciPy, before it loads a function that is already compiled.
    That is a third of a short command's time.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _files(self, signature: Any) -> Any:
        """Each signature has an index of its own. Two processes that shared one could swap their entries."""
        twin = types.FunctionType(self._function.__code__, self._function.__globals__)
        twin.__qualname__ = f"{self._function.__qualname__}_{zlib.crc32(str(signature).encode()):x}"
        try:
            return FunctionCache(twin)
        except RuntimeError:  # Neither the install nor the user's cache folder can be written to.
            _warn_of_no_cache()
            return NullCache()

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._files(signature).load_overload(signature, _LoadingContext(context))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._files(signature).save_overload(signature, compiled)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._files(None), name)


@functools.cache
def _warn_of_no_cache() -> None:
    logging.getLogger("otree_cli").warning(
        "Note: no folder can keep otree's compiled code, so each run compiles it again, which is slow. "
        "Set NUMBA_CACHE_DIR to a folder that you can write to."
    )


class _LoadingContext:
    """A target context that does not load the compiler's registries. Compiling loads them for itself."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    # numba's cache notices an edit to the function's own file only. So its name stands for that file as it
    # was imported, and for all whose kernels it may call, and an upgrade finds nothing stale.
    file = function.__code__.co_filename
    if file not in _versions:
        files = sorted({*_SHARED, *_reachable_files(function)})
        _versions[file] = zlib.crc32("".join(map(_digest, files)).encode())
    function.__qualname__ += f"_{_versions[file]:x}"
    compiled = numba.njit(function, **options)
    compiled._cache = _LazyCache(function)
    # numba would compile it anew for each constant, such as True or 0, that another kernel passes.
    template = compiled.get_call_template
    compiled.get_call_template = lambda args, keywords: template(
        tuple(map(numba.types.unliteral, args)), keywords
    )
    return cast(Function, compiled)


def _reachable_files(function: Callable[..., Any]) -> set[str]:
    """The function's file, the files of the kernels that its module imports, and so on."""
    files = set()
    waiting = [function]
    while waiting:
        caller = waiting.pop()
        if caller.__code__.co_filename not in files:
            files.add(caller.__code__.co_filename)
            waiting += [
                value.py_func for value in caller.__globals__.values() if type(value) is CPUDispatcher
            ]
    return files


@functools.cache
def _digest(file: str) -> str:
    return f"{zlib.crc32(Path(file).read_bytes()):x}"
