"""This checkout against an earlier commit, whole process against whole process.

python -m benchmarks.against_commit COMMIT
"""

import compileall
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.shared import OTREE, Cost, Documents, measure, report
from benchmarks.streaming import write_tables
from otree_cli.core.seeds import stream

ROOT = Path(__file__).parents[1]


def side_by_side(trees: list[Path], arguments: list[str | Path], out: Path, tries: int) -> list[str]:
    """The two take turns, after one run each that fills the compiler's cache."""
    costs: list[list[Cost]] = [[], []]
    for _ in range(tries + 1):
        for number, tree in enumerate(trees):
            shutil.rmtree(own := out / str(number), ignore_errors=True)
            costs[number].append(measure(*OTREE, *arguments, "--out", own / "out", tries=1, folder=tree))
    ours, theirs = (min(own[1:]) for own in costs)
    return [
        f"{ours.seconds:.2f} to {theirs.seconds:.2f} ({ours.seconds / theirs.seconds:.2f}x)",
        f"{ours.megabytes:.0f} to {theirs.megabytes:.0f} ({ours.megabytes / theirs.megabytes:.2f}x)",
    ]


def check_out(commit: str, folder: Path) -> Path:
    earlier = folder / "earlier"
    subprocess.run(["git", "clone", "-q", ROOT, earlier], check=True)
    subprocess.run(["git", "-C", earlier, "checkout", "-q", commit], check=True)
    compileall.compile_dir(earlier / "otree_cli", quiet=1)
    return earlier


def main(commit: str, folder: Path) -> None:
    earlier = check_out(commit, folder)
    text = folder / "log.vw"
    text.write_text("".join(Documents.draw(2000, 4, stream("short")).vw_lines()))
    table = []
    for log in (text, write_tables(folder, 2000)[0]):
        found = side_by_side([ROOT, earlier], ["fit", log, "--algo", "shortlist"], folder, 7)
        table.append([f"fit --algo shortlist, 2,000 rows of {log.suffix}", *found])
    for rows in (2000, 50_000):
        found = side_by_side([ROOT, earlier], ["fit", write_tables(folder, rows)[0]], folder, 3)
        table.append([f"fit, {rows:,} rows of .csv", *found])
    table.append(
        ["run configs/uci.yaml", *side_by_side([ROOT, earlier], ["run", "configs/uci.yaml"], folder, 3)]
    )
    report(f"This checkout to {commit}", ["work", "seconds", "MB"], table)
    ours, theirs = ((folder / side / "out" / "runs.csv").read_bytes() for side in "01")
    print("runs.csv has the same bytes." if ours == theirs else "runs.csv differs.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
