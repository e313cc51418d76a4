"""Threads: how many to use, mapping over them, and warning filters that they can share."""

import contextlib
import functools
import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

from threadpoolctl import ThreadpoolController


def single_threaded_blas() -> AbstractContextManager[object]:
    """Limit BLAS and OpenMP to one thread. On small matrices more gain nothing, and slow a busy machine."""
    return _thread_pools().limit(limits=1)  # type: ignore[no-any-return]


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


_quiet_lock = threading.Lock()
_quiet_users: list[object] = []
_quiet_filters = contextlib.ExitStack()


@contextlib.contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide scikit-learn's and openpyxl's warnings until the last thread has left.

    `warnings.catch_warnings` alone is not safe: two threads restore each other's filters, which then stay.
    """
    with _quiet_lock:
        if not _quiet_users:
            _quiet_filters.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module="sklearn|openpyxl")
        _quiet_users.append(threading.current_thread())
    try:
        yield
    finally:
        with _quiet_lock:
            _quiet_users.pop()
            if not _quiet_users:
                _quiet_filters.close()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


_THREADED_ROWS = 100_000
Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Work on a few items at once, on threads. The results come in order, so the threads change none."""
    workers = min(cores(), 4)
    with ThreadPoolExecutor(workers) as threads:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(threads.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def map_rows(function: Callable[[Item], Result], items: Iterable[Item], rows: int) -> list[Result]:
    """The results of work on so many `rows` in all, on threads if those are enough to repay them."""
    return list((map_ahead if rows >= _THREADED_ROWS else map)(function, items))


def started(work: Callable[[], Result], rows: int) -> Callable[[], Result]:
    """A function that waits for the result of work on so many `rows`. If they are few, it is done by now."""
    if rows < _THREADED_ROWS:
        result = work()
        return lambda: result
    threads = ThreadPoolExecutor(1)
    future = threads.submit(work)
    threads.shutdown(wait=False)
    return future.result
