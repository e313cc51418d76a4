"""Interrupted runs and Dask clusters, as real processes on this machine's loopback address."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from otree_cli.experiments.journal import FILE, Journal
from otree_cli.experiments.schedulers import connect

# Each cell leaves a mark, and from the fifth on it waits while the file `hold` exists. The policy
# depends on its log and its seed, and needs only NumPy, so that a process that runs it starts quickly.
POLICY = """
import os, pathlib, time, uuid
import numpy as np

class Gated:
    def fit(self, X, actions, rewards, propensities):
        folder = pathlib.Path({folder!r})
        (folder / f"mark-{{os.getpid()}}-{{uuid.uuid4()}}").touch()
        while (folder / "hold").exists() and len(list(folder.glob("mark-*"))) > 4:
            time.sleep(0.02)
        kept = np.random.permutation(np.flatnonzero(rewards))[:10]
        self.rows = X[kept]
        self.actions = actions[kept]

    def predict(self, X):
        return self.actions[np.abs(X[:, None] - self.rows).sum(axis=2).argmin(axis=1)]
"""
RUN = "run config.yaml --out out"


@pytest.fixture
def expected(otree, tmp_path):
    Path("gated.py").write_text(POLICY.format(folder=str(tmp_path)))
    Path("config.yaml").write_text("repeats: 6\ndatasets: [ecoli, glass]\nalgorithms: [./gated.py:Gated]")
    otree("run config.yaml --out plain --jobs 1")
    clear_marks()
    return Path("plain/runs.csv").read_bytes()


@pytest.fixture
def start():
    processes = []

    def start(module, arguments, **options):
        processes.append(
            subprocess.Popen(
                [sys.executable, "-m", module, *arguments.split()],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                **options,
            )
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def marks():
    return list(Path().glob("mark-*"))


def clear_marks():
    for mark in marks():
        mark.unlink()


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@pytest.mark.parametrize(
    ("how", "flags", "code"),
    [(signal.SIGKILL, "", -9), (signal.SIGINT, "", 130), (signal.SIGKILL, "--scheduler local", -9)],
)
@pytest.mark.slow
def test_an_interrupted_run_leaves_no_worker_and_resumes_to_the_same_bytes(
    otree, expected, start, how, flags, code
):
    Path("hold").touch()
    process = start(
        "otree_cli",
        f"{RUN} --jobs 2 {flags}",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    wait_until(lambda: len(marks()) >= 5)
    assert "another run is writing there" in otree(RUN, code=2).stderr
    workers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(how)
    assert process.wait(30) == code
    wait_until(lambda: all(map(is_gone, workers)))
    Path("hold").unlink()
    clear_marks()
    otree(f"{RUN} --jobs 1")
    assert len(marks()) <= 9
    assert Path("out/runs.csv").read_bytes() == expected
    assert [path.name for path in Path("out").glob(".*")] == [FILE]


@pytest.mark.slow
def test_a_cluster_gives_the_same_bytes_even_when_a_worker_is_killed(otree, expected, start):
    address = f"tcp://127.0.0.1:{free_port()}"
    Path("elsewhere").mkdir()
    web = "--no-dashboard --dashboard-address 127.0.0.1:0"
    start("dask", f"scheduler --host {address} {web}", cwd="elsewhere")
    workers = [
        start("dask", f"worker {address} --host 127.0.0.1 --nthreads 1 --no-nanny {web}", cwd="elsewhere")
        for _ in range(2)
    ]
    from distributed import Client

    with Client(address, timeout=60) as client:
        client.wait_for_workers(2, timeout=60)
    otree(f"run config.yaml --out whole --scheduler {address}")
    assert Path("whole/runs.csv").read_bytes() == expected
    assert {int(mark.name.split("-")[1]) for mark in marks()} <= {worker.pid for worker in workers}
    clear_marks()
    Path("hold").touch()
    process = start("otree_cli", f"{RUN} --scheduler {address}")
    wait_until(lambda: len(marks()) >= 5)
    Path("gated.py").unlink()  # The workers have only what was sent to them.
    holder = int(max(marks(), key=os.path.getmtime).name.split("-")[1])
    next(worker for worker in workers if worker.pid == holder).kill()
    Path("hold").unlink()
    assert process.wait(90) == 0
    assert Path("out/runs.csv").read_bytes() == expected


def test_a_local_cluster_listens_only_for_dask_and_only_on_loopback():
    def listening():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        connections = (c for process in processes if not is_gone(process) for c in process.net_connections())
        return {f"tcp://{c.laddr.ip}:{c.laddr.port}" for c in connections if c.status == psutil.CONN_LISTEN}

    before = listening()
    with connect("local", 1) as client:
        (worker,) = client.scheduler_info()["workers"].items()
        dask_addresses = {client.scheduler.address, worker[0], worker[1]["nanny"]}
        assert listening() - before == dask_addresses
    assert all(address.startswith("tcp://127.0.0.1:") for address in dask_addresses)


@pytest.mark.slow
def test_no_scheduler_or_no_extra_is_a_clear_error(otree, monkeypatch):
    command = f"compare --algos offset --datasets glass --scheduler tcp://127.0.0.1:{free_port()}"
    assert "No Dask scheduler answers" in otree(command, code=2).stderr
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "needs the 'dask' extra" in otree(command, code=2).stderr


def test_a_stale_or_damaged_journal_is_never_used():
    with Journal(Path("out"), "old code") as journal:
        journal.record(("cell", "checksum"), {"error": 0.5})
    with Journal(Path("out"), "old code") as journal:
        assert journal.find(("cell", "checksum")) == {"error": 0.5}
        assert journal.find(("cell", "other data")) is None
    with Journal(Path("out"), "new code") as journal:
        assert journal.find(("cell", "checksum")) is None
    Path("out", FILE).write_bytes(b"not a database" * 100)
    with Journal(Path("out"), "old code") as journal:
        assert journal.find(("cell", "checksum")) is None
