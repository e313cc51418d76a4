"""The default `otree fit` on tables with known rewards, beside LightGBM, whole process against whole process.

python -m benchmarks.tables [gain | cost]
"""

import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import otree_cli
from benchmarks.lightgbm_peer import effects
from benchmarks.shared import OTREE, measure, report, take_turns
from benchmarks.table_worlds import HELD_OUT, TUNED, World, draw_log, postcodes, share_of_gain

Command = list[str | Path]
SIZES = (20_000, 200_000, 1_000_000)
_SEED = 100
"""No constant was set with this seed in view."""
_FRESH_ROWS = 100_000
_PEER = [sys.executable, "-m", "benchmarks.lightgbm_peer"]
_PEER_SETTINGS = ("inf", "100")


def _write(world: World, rows: int, folder: Path) -> Path:
    """A million rows at a time, in bounded memory."""
    path = folder / "log.csv"
    for part, start in enumerate(range(0, rows, 1_000_000)):
        log = draw_log(world, min(1_000_000, rows - start), _SEED, f"log {part}")[0]
        log.to_csv(path, mode="a" if part else "w", header=not part, index=False)
    return path


def _fit(log: Path) -> Command:
    return [*OTREE, "fit", log, "--out", log.with_name("policy.otree")]


def _our_share(world: World, folder: Path) -> float:
    fresh, means = draw_log(world, _FRESH_ROWS, _SEED, "fresh")
    return share_of_gain(otree_cli.load_policy(folder / "policy.otree").predict(fresh), means)


def race(world: World, rows: int, folder: Path) -> list[float]:
    """Our share of the gain and the peer's, then our seconds and its. It has the better of each."""
    log = _write(world, rows, folder)
    saved = [folder / f"{setting}.pickle" for setting in _PEER_SETTINGS]
    peers: list[Command] = [[*_PEER, log, path, path.stem] for path in saved]
    ours, *theirs = take_turns([_fit(log), *peers], tries=1 if rows > 200_000 else 2)
    fresh, means = draw_log(world, _FRESH_ROWS, _SEED, "fresh")
    choices = (effects(pickle.loads(path.read_bytes()), fresh).idxmax(axis=1) for path in saved)
    best = max(share_of_gain(chosen, means) for chosen in choices)
    return [_our_share(world, folder), best, ours, min(theirs)]


def gain(folder: Path) -> None:
    found = {world: np.array([race(world, rows, folder) for rows in SIZES]) for world in HELD_OUT + TUNED}
    lines = {f"`{world.__name__}`": found[world] for world in HELD_OUT}
    lines["their mean"] = np.mean([found[world] for world in HELD_OUT], axis=0)
    lines[f"the mean of the {len(TUNED)} tuned worlds"] = np.mean([found[world] for world in TUNED], axis=0)
    header = ["world"]
    for rows in SIZES:
        header += [f"{rows:,} rows", "LightGBM", "its time over ours"]
    table = [
        [
            name,
            *(cell for a, b, ours, its in sizes for cell in (f"{a:.2f}", f"{b:.2f}", f"{its / ours:.1f}x")),
        ]
        for name, sizes in lines.items()
    ]
    report("Share of the gain", header, table)


def cost(folder: Path) -> None:
    table = []
    for rows in (*SIZES, 10_000_000):
        log = _write(postcodes, rows, folder)
        tries = 1 if rows > SIZES[-1] else 3
        fit = measure(*_fit(log), tries=tries)
        share = _our_share(postcodes, folder)
        rule: Command = [*OTREE, "fit", log, "--algo", "rule", "--out", folder / "rule.otree"]
        later = folder / "later.csv"
        draw_log(postcodes, min(rows, SIZES[-1]), _SEED, "later")[0].to_csv(later, index=False)
        read: Command = [sys.executable, "-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", log]
        evaluate: Command = [*OTREE, "evaluate", folder / "policy.otree", later]
        cells = [f"{rows:,}", f"{share:.3f}", f"{fit.seconds:.1f}", f"{fit.megabytes:,.0f}", "", "", ""]
        if rows <= SIZES[-1]:
            reading, *others = take_turns([read, evaluate, rule], tries)
            cells[-3:] = [f"{reading:.2f}", *(f"{own:.1f} ({own / reading:.1f}x)" for own in others)]
        table.append(cells)
    header = ["rows", "share", "`fit`, s", "MB", "`pandas.read_csv`, s", "`evaluate`, s", "`--algo rule`, s"]
    report("Time and memory", header, table)


if __name__ == "__main__":
    parts: dict[str, Callable[[Path], None]] = {"gain": gain, "cost": cost}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
