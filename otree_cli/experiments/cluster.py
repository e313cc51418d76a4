"""Run cells on a Dask cluster, whose workers need share no files with this machine."""

import contextlib
import functools
import logging
import pickle
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

from threadpoolctl import threadpool_limits

from otree_cli.core.errors import InputError, Listener, import_extra
from otree_cli.experiments.cells import Outcome, Task, attempt
from otree_cli.experiments.journal import source_digest
from otree_cli.experiments.local import DIED

_PATIENCE_SECONDS = 4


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
            client = distributed.Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address}. Start one with `dask scheduler` and give its "
                "tcp://HOST:PORT, or use --scheduler local."
            ) from error
        yield stack.enter_context(client)


def run_on_cluster(
    client: Any, tasks: Sequence[Task], sources: Mapping[str, Any], listener: Listener
) -> Generator[tuple[int, Outcome]]:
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
        futures[client.submit(_run, pickle.dumps(task), data[task.dataset], pure=False)] = position
    for future in as_completed(futures, loop=client.loop):
        try:
            yield futures[future], future.result()
        except KilledWorker:
            yield futures[future], DIED
        except Exception as error:
            cause = type(error).__name__
            raise InputError(f"The Dask cluster was lost ({cause}). Run again to resume.") from error


@functools.cache
def _one_thread() -> None:
    import sklearn  # noqa: F401  # Its thread pools can be limited only once they are loaded.

    threadpool_limits(1)


def _run(task: bytes, source: Any) -> Outcome:
    _one_thread()
    return attempt(pickle.loads(task), source)
