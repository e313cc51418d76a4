"""Whole process against whole process on the same text file, and how time and memory grow with the log.

python -m benchmarks.streaming
"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.shared import Documents, report, vw_choices
from otree_cli.core.arrays import Ints
from otree_cli.core.seeds import stream

OTREE = [sys.executable, "-m", "otree_cli"]
PEER = [sys.executable, "-m", "vowpalwabbit", "--quiet"]
# A small go-between starts each command, since a child's peak memory would count this large process's.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
"""


def measure(*command: str | Path, tries: int = 3) -> tuple[float, float]:
    """Seconds and peak megabytes (on Linux), of the quickest try."""
    outputs = (
        subprocess.check_output([sys.executable, "-c", _MEASURE, *command]).split() for _ in range(tries)
    )
    return min((float(seconds), float(megabytes)) for seconds, megabytes in outputs)


def write_log(path: Path, rows: int, count: int) -> Path:
    with path.open("w") as file:
        for part in range(rows // 50_000):
            file.writelines(Documents.draw(50_000, count, stream("log", count, part)).vw_lines())
    return path


def fit(log: Path) -> tuple[float, float]:
    return measure(*OTREE, "fit", log, "--algo", "offset-linear", "--out", log.with_name("policy"))


def race(log: Path, rows: int, count: int) -> list[str]:
    folder, test = log.parent, Documents.draw(5000, count, stream("test", count))
    (folder / "test.vw").write_text("".join(test.vw_lines(labelled=False)))

    def error(chosen: Ints) -> str:
        return f"{(chosen != test.labels).mean():.3f}"

    ours, _ = fit(log)
    measure(*OTREE, "predict", folder / "policy", folder / "test.vw", "--out", folder / "ours.csv", tries=1)
    peers = []
    for mode in ([], ["--cb_force_legacy"]):
        seconds, _ = measure(
            *PEER, "--cb", str(count), *mode, "-d", log, "-f", folder / "model", tries=3 if count < 100 else 1
        )
        measure(
            *PEER, "-t", "-i", folder / "model", "-d", folder / "test.vw", "-p", folder / "theirs", tries=1
        )
        peers.append((seconds, error(vw_choices(folder / "theirs", legacy=bool(mode)))))
    theirs = min(seconds for seconds, _ in peers)
    errors = [error(np.loadtxt(folder / "ours.csv", skiprows=1) - 1), min(error for _, error in peers)]
    return [f"{count:,}", f"{rows:,}", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}", *errors]


def write_tables(folder: Path, rows: int) -> list[Path]:
    import pandas as pd

    random = stream("table", rows)
    table = pd.DataFrame(random.normal(size=(rows, 20)).round(3)).add_prefix("x")
    table["action"] = random.randint(4, size=rows)
    table["reward"] = (table.action == table.iloc[:, :4].to_numpy().argmax(axis=1)).astype(int)
    table["propensity"] = 0.25
    table.to_csv(folder / "log.csv", index=False)
    table.to_parquet(folder / "log.parquet", row_group_size=100_000)
    return [folder / "log.csv", folder / "log.parquet"]


def main(folder: Path) -> None:
    growth = {}
    for rows in (100_000, 1_000_000):
        logs = [write_log(folder / "log.vw", rows, 4), *write_tables(folder, rows)]
        growth[rows] = {log.suffix: fit(log) for log in logs}
    races = [
        race(folder / "log.vw", 1_000_000, 4),
        race(write_log(folder / "log.vw", 100_000, 1024), 100_000, 1024),
    ]
    header = ["k", "rows", "otree, s", "Vowpal Wabbit, s", "ratio", "otree's error", "Vowpal Wabbit's error"]
    report("otree fit --algo offset-linear against --cb", header, races)
    small, large = growth.values()
    table = [
        [
            suffix,
            *itertools.chain(
                *(
                    [f"{a:.1f}", f"{b:.1f}", f"{b / a:.2f}"]
                    for a, b in zip(small[suffix], large[suffix], strict=True)
                )
            ),
        ]
        for suffix in small
    ]
    report("From 100,000 to 1,000,000 rows", ["format", "s", "s", "ratio", "MB", "MB", "ratio"], table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
