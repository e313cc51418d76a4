"""Rows a second from memory, against Vowpal Wabbit from its binary cache.

python -m benchmarks.online_speed [FIGURE]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix

from benchmarks.shared import VOCABULARY, WORDS, Documents, fastest, report, run_vw
from otree_cli import OffsetLinear
from otree_cli.core.seeds import stream
from otree_cli.reports.canvas import legend, panels, render, style

COMPARED = {4: 200_000, 64: 100_000, 1024: 20_000}


def our_seconds(log: Documents) -> float:
    """Through the public method, with its checks and a fresh table."""
    indptr = np.arange(len(log.words) + 1) * WORDS
    matrix = csr_matrix(
        (log.weights.ravel().astype(np.float32), log.words.ravel(), indptr), (len(log.words), VOCABULARY)
    )
    rewards = log.rewards
    return fastest(
        lambda: OffsetLinear().start(log.action_count, VOCABULARY).partial_fit(matrix, log.actions, rewards),
        4,
    )


def peer_seconds(log: Documents, folder: Path) -> float:
    """The faster of its two --cb modes. The first run of each writes the cache, and is not timed."""
    (folder / "log.vw").write_text("".join(log.vw_lines()))
    seconds = []
    for mode in ("", "--cb_force_legacy"):
        run = partial(
            run_vw,
            f"--cb {log.action_count} {mode} -d",
            folder / "log.vw",
            "--cache_file",
            folder / f"cache{len(mode)}",
        )
        run()
        seconds.append(fastest(run, 2))
    return min(seconds)


def main() -> None:
    ours: dict[int, float] = {}
    theirs: dict[int, float] = {}
    for count in (2, 4, 16, 64, 256, 1024, 4096):
        rows = COMPARED.get(count, 100_000)
        log = Documents.draw(rows, count, stream("speed", count))
        ours[count] = our_seconds(log) / rows
        if count in COMPARED:
            with tempfile.TemporaryDirectory() as folder:
                theirs[count] = peer_seconds(log, Path(folder)) / rows
    table = [
        [f"{k:,}", f"{1e-3 / ours[k]:,.0f}", f"{1e-3 / theirs[k]:,.1f}", f"{theirs[k] / ours[k]:,.1f}"]
        for k in theirs
    ]
    report("Thousands of rows a second", ["k", "offset-linear", "Vowpal Wabbit", "ratio"], table)
    if sys.argv[1:]:
        figure, (panel,) = panels(["Time a round, with 75 features a row"], 5.5)
        lines = {}
        for number, (name, seconds) in enumerate(
            {"offset-linear": ours, "Vowpal Wabbit --cb": theirs}.items()
        ):
            (lines[name],) = panel.plot(
                list(seconds), 1e6 * np.array(list(seconds.values())), **style(number)
            )
        panel.set(xscale="log", yscale="log", xlabel="actions, k", ylabel="microseconds")
        legend(figure, lines)
        Path(sys.argv[1]).write_bytes(render(figure))


if __name__ == "__main__":
    main()
