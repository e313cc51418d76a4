"""Share the cores."""

import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

from threadpoolctl import ThreadpoolController


def one_thread_each() -> AbstractContextManager[object]:
    """On matrices this small BLAS threads gain nothing, and on a busy machine they cost dearly."""
    return _thread_pools().limit(limits=1)  # type: ignore[no-any-return]


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Work on a few items at once, on threads. The results come in order, so the threads change none."""
    workers = min(cores(), 4)
    with ThreadPoolExecutor(workers) as threads:
        coming: deque[Future[Result]] = deque()
        for item in items:
            coming.append(threads.submit(function, item))
            if len(coming) > workers:
                yield coming.popleft().result()
        yield from (future.result() for future in coming)
