"""This checkout against an earlier commit, whole process against whole process.

python -m benchmarks.against_commit COMMIT
"""

import compileall
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.shared import OTREE, measure, report
from benchmarks.table_worlds import draw_log, rings
from otree_cli.core.arrays import Floats

ROOT = Path(__file__).parents[1]
_TURNS = 3


def first_and_second(tree: Path, arguments: list[str | Path], out: Path) -> list[float]:
    """The seconds of a run that finds nothing compiled, and of the next."""
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            shutil.rmtree(out, ignore_errors=True)
            command = (*OTREE, *arguments, "--out", out / "out")
            seconds.append(
                measure(*command, tries=1, folder=tree, environment={"NUMBA_CACHE_DIR": cache}).seconds
            )
    return seconds


def side_by_side(trees: list[Path], arguments: list[str | Path], folder: Path) -> list[str]:
    """Cells for the first run, the second, and their difference, which is the compiling."""
    turns = [
        [first_and_second(tree, arguments, folder / str(number)) for number, tree in enumerate(trees)]
        for _ in range(_TURNS)
    ]
    least: Floats = np.min(turns, axis=0)
    pairs = (*least.T, least[:, 0] - least[:, 1])
    return [f"{ours:.1f} to {theirs:.1f} ({ours / theirs:.2f})" for ours, theirs in pairs]


def check_out(commit: str, folder: Path) -> Path:
    earlier = folder / "earlier"
    subprocess.run(["git", "clone", "-q", ROOT, earlier], check=True)
    subprocess.run(["git", "-C", earlier, "checkout", "-q", commit], check=True)
    compileall.compile_dir(earlier / "otree_cli", quiet=1)
    return earlier


def main(commit: str, folder: Path) -> None:
    trees = [ROOT, check_out(commit, folder)]
    draw_log(rings, 20_000, 0)[0].to_csv(folder / "noisy.csv", index=False)
    simulate = [*OTREE, "simulate", "pendigits", "--out", str(folder / "clean.csv")]
    subprocess.run(simulate, check=True, capture_output=True)
    work: dict[str, list[str | Path]] = {
        "`fit`, 20,000 noisy rows": ["fit", folder / "noisy.csv"],
        "`fit`, a log of pendigits": ["fit", folder / "clean.csv"],
        "`run configs/uci.yaml`": ["run", trees[1] / "configs/uci.yaml"],  # Both get the earlier one.
    }
    table = [[name, *side_by_side(trees, arguments, folder)] for name, arguments in work.items()]
    report(f"Seconds of this checkout to {commit}", ["", "first run", "later runs", "compiling"], table)
    ours, theirs = (pd.read_csv(folder / side / "out" / "runs.csv", dtype=str) for side in "01")
    shared = ours.columns.intersection(theirs.columns)
    verdict = "are the same" if ours[shared].equals(theirs[shared]) else "differ"
    print(f"The columns that both runs.csv have {verdict}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
