"""What the benchmarks share: made-up text-like logs, Vowpal Wabbit, timing and printing."""

import compileall
import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import otree_cli
from otree_cli.core.arrays import Floats, Ints, SparseRows
from otree_cli.core.seeds import Random, stream
from otree_cli.reports.text_table import TextTable, markdown

VOCABULARY = 50_000
WORDS = 75


@dataclass(frozen=True)
class Documents:
    """Rows of 75 words, with their labels and a uniformly logged action each."""

    words: Ints
    weights: Floats
    labels: Ints
    actions: Ints
    action_count: int

    @classmethod
    def draw(cls, rows: int, action_count: int, random: Random) -> "Documents":
        """Words follow Zipf's law. Each class has 40 words of its own, of which a row shows 3."""
        topics = stream("topics").randint(VOCABULARY, size=(action_count, 40))
        labels = random.randint(action_count, size=rows)
        words = (VOCABULARY ** random.random_sample((rows, WORDS))).astype(np.int32) - 1
        words[:, :3] = topics[labels[:, None], random.randint(40, size=(rows, 3))]
        weights = random.randint(20, 200, (rows, WORDS)) / 1000
        return cls(words, weights, labels, random.randint(action_count, size=rows), action_count)

    @property
    def rewards(self) -> Floats:
        return np.asarray(self.actions == self.labels, np.float64)

    def vw_lines(self) -> Iterable[str]:
        names = np.array([f"w{word}" for word in range(VOCABULARY)], object)
        values = np.array([f":{value / 1000}" for value in range(200)], object)
        tokens = names[self.words] + values[(self.weights * 1000).round().astype(int)]
        for action, reward, row in zip(self.actions, self.rewards, tokens, strict=True):
            label = f"{action + 1}:{0 - reward:g}:{1 / self.action_count}"
            yield f"{label} | {' '.join(row)}\n"


def named_features(rows: SparseRows) -> Iterable[str]:
    """Vowpal Wabbit does far worse with bare small integers for names."""
    for start, stop in zip(rows.indptr[:-1], rows.indptr[1:], strict=True):
        pairs = zip(rows.indices[start:stop].tolist(), rows.values[start:stop].tolist(), strict=True)
        yield " ".join(
            f"f{index}" if value == 1 else f"f{index}:{value:.6g}" for index, value in pairs if value
        )


def run_vw(arguments: str, *paths: str | Path) -> None:
    """Run Vowpal Wabbit's own driver in this process. `paths` follow the arguments."""
    from vowpalwabbit import Workspace

    workspace = Workspace(arg_list=["--quiet", *arguments.split(), *map(str, paths)])
    workspace.run_parser()
    workspace.finish()


def vw_choices(path: Path, *, legacy: bool = False) -> Ints:
    """The actions that `--cb` chose, from 0. Only its legacy mode prints them from 1, as labels are."""
    return np.loadtxt(path, np.intp, ndmin=1) - legacy


def fastest(work: Callable[[], Any], tries: int = 3) -> float:
    """The least of several timings, in seconds."""
    seconds = []
    for _ in range(tries):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def report(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(markdown(TextTable(title, header, rows)), flush=True)


OTREE = [sys.executable, "-m", "otree_cli"]
PEER = [sys.executable, "-m", "vowpalwabbit", "--quiet"]
# A small go-between starts each command, since a child's peak memory would count this large process's.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_maxrss / 1000, used.ru_utime + used.ru_stime)
print(done.stdout.rstrip().rpartition("\\n")[2])
sys.exit(done.returncode and done.stderr)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """At the peak, on Linux."""
    cpu: float
    printed: str
    """The last line of the command's output."""


def measure(
    *command: str | Path, tries: int = 3, folder: Path | None = None, environment: Mapping[str, str] = {}
) -> Cost:
    """The cost of the quickest try. The `environment` is added to this process's."""
    _compile_as_an_install_does()
    os.sync()  # Or a command that saves would wait for the input to reach the disk.
    go_between = [sys.executable, "-c", _MEASURE, *command]
    costs = []
    for _ in range(tries):
        output = subprocess.check_output(go_between, cwd=folder, env={**os.environ, **environment}, text=True)
        numbers, printed = output.splitlines()
        seconds, megabytes, cpu = map(float, numbers.split())
        costs.append(Cost(seconds, megabytes, cpu, printed))
    return min(costs)


def take_turns(commands: Sequence[Sequence[str | Path]], tries: int) -> list[float]:
    """Each command's least seconds. They take turns, so that a slow spell of the machine meets them all."""
    seconds = [[measure(*command, tries=1).seconds for command in commands] for _ in range(tries)]
    return [min(own) for own in zip(*seconds, strict=True)]


@functools.cache
def _compile_as_an_install_does() -> None:
    compileall.compile_dir(Path(otree_cli.__file__).parent, quiet=1)
