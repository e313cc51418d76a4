"""Each thing that a user waits for, on small and large inputs, beside a peer or a plain baseline.

python -m benchmarks.waiting [--commit COMMIT] [--tries N] [WORD ...]

Words choose the entries whose names have one. With a commit, its code is timed too, in the same run.
"""

import argparse
import itertools
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from benchmarks.against_commit import ROOT, check_out
from benchmarks.shared import Cost, measure, report
from benchmarks.waiting_entries import ENTRIES, FITTED_FIRST, Entry, Timed
from benchmarks.waiting_inputs import write_inputs

SIZES = (10_000, 100_000, 1_000_000)
Costs: TypeAlias = dict[tuple[Timed, Path], Cost]
"""The least cost of each piece of work, with the code of each checkout."""


def time_once(timed: Timed, tree: Path, folder: Path) -> Cost:
    shutil.rmtree(folder / "new", ignore_errors=True)
    (folder / "new").mkdir()
    cost = measure(*timed.command, tries=1, folder=folder, environment={"PYTHONPATH": str(tree)})
    return cost._replace(seconds=float(cost.printed)) if timed.prints_seconds else cost


def time_all(entries: Sequence[Entry], trees: Sequence[Path], folder: Path, tries: int) -> Costs:
    """All take turns, so that a slow spell of the machine does not fall on every try of one."""
    for timed in FITTED_FIRST:
        time_once(timed, trees[-1], folder)
    work = dict.fromkeys(
        pair for ours, baseline in entries for pair in [*((ours, tree) for tree in trees), (baseline, ROOT)]
    )
    turns = [{pair: time_once(*pair, folder) for pair in work} for _ in range(tries)]
    return {pair: min(turn[pair] for turn in turns) for pair in work}


def row(entry: Entry, tree: Path, by_size: Sequence[Costs]) -> tuple[float, list[str]]:
    """The gap, which is the entry's time over its baseline's at the worse end, and the entry's cells."""
    ours = [costs[entry.ours, tree] for costs in by_size]
    theirs = [costs[entry.baseline, ROOT] for costs in by_size]
    ratios = [own.seconds / other.seconds for own, other in zip(ours, theirs, strict=True)]
    growth = max(larger.seconds / smaller.seconds for smaller, larger in itertools.pairwise(ours))
    times = [f"{ours[end].seconds:.3g} ({ratios[end]:.1f}x)" for end in (0, -1)]
    memory = f"{ours[-1].megabytes:,.0f} ({ours[-1].megabytes / theirs[-1].megabytes:.1f}x)"
    return max(ratios[0], ratios[-1]), [entry.ours.name, entry.baseline.name, *times, f"{growth:.1f}", memory]


def main(words: Sequence[str], commit: str | None, tries: int, folder: Path) -> None:
    entries = [entry for entry in ENTRIES if not words or any(word in entry.ours.name for word in words)]
    trees = {"This checkout": ROOT} | ({commit: check_out(commit, folder)} if commit else {})
    by_size = []
    for rows in SIZES:
        print(f"Timing {len(entries)} entries on {rows:,} rows.", file=sys.stderr)
        write_inputs(folder, rows)
        compiling = rows == SIZES[0]  # That takes one more try.
        by_size.append(time_all(entries, list(trees.values()), folder, tries + compiling))
    for title, tree in trees.items():
        table = [cells for _, cells in sorted((row(entry, tree, by_size) for entry in entries), reverse=True)]
        report(title, ["", "beside", "small, s", "large, s", "growth", "large, MB"], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--commit")
    parser.add_argument("--tries", type=int, default=2)
    with tempfile.TemporaryDirectory() as scratch:
        main(**vars(parser.parse_args()), folder=Path(scratch))
