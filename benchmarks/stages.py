"""Where a streamed `fit` with 4 actions spends its time, beside a floor for each stage.

python -m benchmarks.stages RCV1_SAMPLE

Times are processor seconds, of all threads, so that they add up.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.shared import OTREE, measure, report
from benchmarks.streaming import documents, write_log
from otree_cli.algorithms.shortlist.algorithm import Shortlist
from otree_cli.core.log import ActionSet, Log
from otree_cli.io.memory import reuse_freed_memory
from otree_cli.io.source import Input
from otree_cli.io.table import Dialect
from otree_cli.io.text import read_blocks

_ACTIONS = 4
_TRIES = 3
_STAGES = {
    "start-up": "importing numba and Typer",
    "parsing": "reading the file and finding its lines",
    "learning": "fetching one weight for each feature",
    "judging and saving": "",
    "the whole command": "",
}


def parsing_and_learning(log: Path) -> list[float]:
    """The seconds of parsing and of its floor, and then those of learning and of its floor."""
    started = time.process_time()
    for _ in read_blocks(log, size=2**23):
        pass
    reading = time.process_time() - started
    model = Shortlist().new_policy(_ACTIONS, 0)
    learning = fetching = 0.0
    started = time.process_time()
    for table in Input(log, Dialect()).chunks():
        assert table.sparse is not None
        actions = table.columns["action"].astype(np.int64) - 1
        rows = Log(
            table.sparse, actions, -table.columns["cost"], table.columns["propensity"], ActionSet(_ACTIONS)
        )
        before = time.thread_time()
        model.score_then_update(rows)
        between = time.thread_time()
        model.table.take(table.sparse.indices & len(model.table) - 1)
        learning += between - before
        fetching += time.thread_time() - between
    return [time.process_time() - started - learning - fetching, reading, learning, fetching]


def fit_seconds(log: Path) -> float:
    return measure(
        *OTREE, "fit", log, "--algo", "shortlist", "--out", log.with_name("policy"), tries=_TRIES
    ).cpu


def main(sample: str, folder: Path) -> None:
    reuse_freed_memory()
    lines, topics, _ = documents(sample)
    starting = fit_seconds(write_log(folder / "log.vw", lines, topics, _ACTIONS, 200))
    one_thread = {"OPENBLAS_NUM_THREADS": "1"}
    importing = measure(sys.executable, "-c", "import numba, typer", environment=one_thread).cpu
    columns = []
    for rows in (1_000_000, 5_000_000):
        log = write_log(folder / "log.vw", lines, topics, _ACTIONS, rows)
        parsing, reading, learning, fetching = np.min(
            [parsing_and_learning(log) for _ in range(_TRIES)], axis=0
        )
        whole = fit_seconds(log)
        stages = [starting, parsing, learning, whole - starting - parsing - learning, whole]
        columns += [
            [f"{own:.2f}" for own in stages],
            [f"{own:.2f}" for own in (importing, reading, fetching)] + ["", ""],
        ]
    header = ["stage", "1,000,000 rows", "floor", "5,000,000 rows", "floor", "the floor is"]
    report("Processor seconds", header, list(zip(_STAGES, *columns, _STAGES.values(), strict=True)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
