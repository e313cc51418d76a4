"""Run cells on this machine's cores, or on a Dask cluster."""

import contextlib
import functools
import itertools
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from typing import Any

import psutil
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits

from otree_cli.core.errors import InputError, Listener, import_extra
from otree_cli.experiments.journal import source_digest
from otree_cli.experiments.kinds.base import Outcome, Task

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_WORKER_DIED = {"failure": "its worker process died, perhaps for lack of memory"}
_sources: dict[str, Any] = {}
_CONNECT_TIMEOUT_SECONDS = 4


def _run_task(task: Task, source: Any) -> Outcome:
    """A task's outcome. An exception becomes a failed outcome, so that it costs no other cell."""
    try:
        return task.run(source)
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return {"failure": cause, "traceback": traceback.format_exc()}


def run_locally(
    tasks: Sequence[Task], sources: Mapping[str, Any], jobs: int, keys: Sequence[object], *, may_fork: bool
) -> Generator[tuple[int, Outcome]]:
    """Each task's position and outcome, as it ends. A cell has one thread, however many jobs there are.

    Neighbours with equal `keys` go to one worker as a batch, if that leaves enough batches to share out.
    A forked worker is spared seconds of imports. That is safe only on Linux, and only for our own
    algorithms: a user's library may have threads that a fork would leave behind.
    """
    fork = may_fork and sys.platform == "linux"
    if jobs == 1 or len(tasks) == 1:
        with threadpool_limits(1):
            for position, task in enumerate(tasks):
                yield position, _run_task(task, sources.get(task.dataset))
        return
    waiting = deque(list(batch) for _, batch in itertools.groupby(range(len(tasks)), keys.__getitem__))
    if len(waiting) < 2 * jobs:
        waiting = deque([position] for position in range(len(tasks)))
    if len(waiting) > 1:  # Two workers then start on different algorithms, and compile each only once.
        waiting[1].reverse()
    while waiting:
        suspects = yield from _run_pool(tasks, waiting, sources, min(jobs, len(waiting)), fork)
        for suspect in suspects:  # Alone, a cell that kills its worker shows itself and harms no other.
            if (yield from _run_pool(tasks, deque([[suspect]]), sources, 1, fork)):
                yield suspect, _WORKER_DIED


def _exit_with_parent(parent: int) -> None:
    """End this worker when the process that started the run does, even by `kill -9`."""
    try:
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    finally:
        os._exit(1)


def _run_pool(
    tasks: Sequence[Task], waiting: deque[list[int]], sources: Mapping[str, Any], jobs: int, fork: bool
) -> Generator[tuple[int, Outcome], None, list[int]]:
    """Yield outcomes until a worker dies. Returns the tasks under way then, or none if none died."""
    start = {"context": multiprocessing.get_context("fork")} if fork else {"env": _ONE_THREAD}
    # The pool replaces a worker that has grown by 300 MB, as by compiling. No task is lost by that.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    pool = ProcessPoolExecutor(jobs, initializer=_start_worker, initargs=(os.getpid(), sources), **start)
    running: dict[Any, list[int]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < 2 * jobs:
                running[pool.submit(_run_in_worker, [tasks[n] for n in waiting[0]])] = waiting[0]
                waiting.popleft()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                outcomes = future.result()
                yield from zip(running.pop(future), outcomes, strict=True)
    except BrokenExecutor:
        return [position for batch in running.values() for position in batch]
    finally:
        pool.shutdown(kill_workers=True)
    return []


def _start_worker(parent: int, sources: Mapping[str, Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threadpool_limits(1)
    threading.Thread(target=_exit_with_parent, args=[parent], daemon=True).start()
    _sources.update(sources)


def _run_in_worker(batch: list[Task]) -> list[Outcome]:
    return [_run_task(task, _sources.get(task.dataset)) for task in batch]


@contextlib.contextmanager
def connect(address: str, jobs: int) -> Iterator[Any]:
    """A client of the scheduler at `address`, or for `local`, of a new cluster with `jobs` workers."""
    distributed = import_extra("distributed", "dask", "--scheduler")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with contextlib.ExitStack() as stack:
        if address == "local":
            from otree_cli.experiments.local_cluster import local_cluster

            address = stack.enter_context(local_cluster(jobs)).scheduler_address
        try:
            client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            remedy = "Start one with `dask scheduler` and give its tcp://HOST:PORT, or use --scheduler local."
            raise InputError(f"No Dask scheduler answers at {address}. {remedy}") from error
        yield stack.enter_context(client)


def run_on_cluster(
    client: Any, tasks: Sequence[Task], sources: Mapping[str, Any], listener: Listener
) -> Generator[tuple[int, Outcome]]:
    """Each task's position and outcome, as it ends. The workers need share no files with this machine."""
    from distributed import KilledWorker, as_completed

    if not client.nthreads():
        advice = "Waiting for one; start it with `dask worker ADDRESS`."
        listener.notice(f"The cluster has no workers yet. {advice}")
        client.wait_for_workers(1)
    try:
        matching = set(client.run(source_digest).values()) <= {source_digest()}
    except Exception as error:  # A worker without the package fails in ways that depend on Dask's version.
        raise InputError(f"The Dask workers cannot run otree-cli ({error}). Install it on each.") from error
    if not matching:
        raise InputError("A Dask worker has another version of otree-cli. Install the same one everywhere.")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        # Each data set goes to the scheduler once, inside a task. Unlike scattered data, a task can be run
        # again when the worker that held its result is lost.
        data = {}
        for name in {task.dataset for task in tasks}:
            data[name] = client.submit(pickle.loads, pickle.dumps(sources.get(name)), pure=False)
    futures = {}
    for position, task in enumerate(tasks):
        futures[client.submit(_run_pickled, pickle.dumps(task), data[task.dataset], pure=False)] = position
    for future in as_completed(futures, loop=client.loop):
        try:
            yield futures[future], future.result()
        except KilledWorker:
            yield futures[future], _WORKER_DIED
        except Exception as error:
            cause = type(error).__name__
            raise InputError(f"The Dask cluster was lost ({cause}). Run again to resume.") from error


@functools.cache
def _one_thread() -> None:
    import sklearn  # noqa: F401  # Its thread pools can be limited only once they are loaded.

    threadpool_limits(1)


def _run_pickled(task: bytes, source: Any) -> Outcome:
    _one_thread()
    return _run_task(pickle.loads(task), source)
