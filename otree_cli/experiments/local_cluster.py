"""A Dask cluster on this machine that serves no web pages.

Dask starts an HTTP server in its scheduler and in each worker even when the dashboard is off, and has no
setting against it.
"""

import logging

from distributed import Nanny, Scheduler, SpecCluster, Worker
from distributed.system import MEMORY_LIMIT

_LOOPBACK = "127.0.0.1"


class _Scheduler(Scheduler):  # type: ignore[misc]
    def start_http_server(self, *_: object, **__: object) -> None:
        """Open no port."""


class _Worker(Worker):  # type: ignore[misc]
    def start_http_server(self, *_: object, **__: object) -> None:
        """Open no port."""


def local_cluster(jobs: int) -> SpecCluster:
    options = {"worker_class": _Worker, "host": _LOOPBACK, "silence_logs": logging.CRITICAL}
    options |= {"nthreads": 1, "memory_limit": MEMORY_LIMIT // jobs}
    return SpecCluster(
        scheduler={"cls": _Scheduler, "options": {"host": _LOOPBACK, "port": 0, "dashboard": False}},
        workers={number: {"cls": Nanny, "options": options} for number in range(jobs)},
        silence_logs=logging.CRITICAL,
    )
