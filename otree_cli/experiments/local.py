"""Run cells on this machine's cores."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from typing import Any

import psutil
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from otree_cli.experiments.cells import Outcome, Task, attempt

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
DIED = {"failure": "its worker process died, perhaps for lack of memory"}
_sources: dict[str, Any] = {}


def run_locally(
    tasks: Sequence[Task], sources: Mapping[str, Any], jobs: int, *, may_fork: bool = False
) -> Generator[tuple[int, Outcome]]:
    """Each task's position and outcome, as it ends. A cell has one thread, however many jobs there are.

    A forked worker is spared seconds of imports. That is safe only on Linux, and only for our own
    algorithms: a user's library may have threads that a fork would leave behind.
    """
    fork = may_fork and sys.platform == "linux"
    if jobs == 1 or len(tasks) == 1:
        with threadpool_limits(1):
            for position, task in enumerate(tasks):
                yield position, attempt(task, sources.get(task.dataset))
        return
    waiting = deque(range(len(tasks)))
    while waiting:
        suspects = yield from _until_a_worker_dies(tasks, waiting, sources, min(jobs, len(waiting)), fork)
        for suspect in suspects:  # Alone, a cell that kills its worker shows itself and harms no other.
            if (yield from _until_a_worker_dies(tasks, deque([suspect]), sources, 1, fork)):
                yield suspect, DIED


def _leave_with(owner: int) -> None:
    """End this worker when the process that started the run does, even by `kill -9`."""

    def watch() -> None:
        try:
            process = psutil.Process(owner)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _until_a_worker_dies(
    tasks: Sequence[Task], waiting: deque[int], sources: Mapping[str, Any], jobs: int, fork: bool
) -> Generator[tuple[int, Outcome], None, list[int]]:
    """Returns the tasks that were under way at that moment, or none if all went well."""
    start = {"context": multiprocessing.get_context("fork")} if fork else {"env": ONE_THREAD}
    pool = ProcessPoolExecutor(jobs, initializer=_start_worker, initargs=(os.getpid(), sources), **start)
    running: dict[Any, int] = {}
    try:
        while waiting or running:
            while waiting and len(running) < 2 * jobs:
                running[pool.submit(_run_in_worker, tasks[waiting[0]])] = waiting[0]
                waiting.popleft()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                outcome = future.result()
                yield running.pop(future), outcome
    except BrokenExecutor:
        return list(running.values())
    finally:
        pool.shutdown(kill_workers=True)
    return []


def _start_worker(owner: int, sources: Mapping[str, Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the owner, which ends its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threadpool_limits(1)
    _leave_with(owner)
    _sources.update(sources)


def _run_in_worker(task: Task) -> Outcome:
    return attempt(task, _sources.get(task.dataset))
