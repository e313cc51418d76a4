"""Our defaults, against Vowpal Wabbit at the best of several settings for each stream.

python -m benchmarks.online_errors [RCV1_SAMPLE]
"""

import itertools
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.shared import named_features, report, run_vw
from otree_cli import AutoPolicy, Banditron, OffsetLinear
from otree_cli.core.arrays import SparseRows
from otree_cli.core.seeds import stream
from otree_cli.facade.player import Player
from otree_cli.simulation.sources import as_stream, display_name, load_source

EXPLORATION = ("--epsilon 0", "--epsilon 0.02", "--squarecb --gamma_scale 1000")
SETTINGS = [
    f"{how} {loss} -l {rate}"
    for how, loss, rate in itertools.product(EXPLORATION, ("", "--loss0 -1 --loss1 1"), (0.1, 0.5))
]
LONG_STREAM = 100_000


def compare(where: str, folder: Path) -> list[str]:
    name = display_name(where)
    rounds = as_stream(load_source(where, online=True), stream(0, name, 0))
    parts, label_parts, _ = zip(*rounds.chunks, strict=True)
    rows = SparseRows.join(parts)
    labels = np.concatenate(label_parts)
    count = rounds.action_count

    def error(player: Player) -> float:
        return float((player.start(count, rounds.n_features).play_stream(rows, labels) != labels).mean())

    versions = [rows]
    if len(rows.values) == len(rows) * rounds.n_features:  # Dense features are offered standardised too.
        table = rows.values.reshape(len(rows), -1)
        versions.append(replace(rows, values=((table - table.mean(axis=0)) / table.std(axis=0)).ravel()))
    errors = []
    for version in versions:
        lines = [
            f"{label + 1} | {features}\n"
            for label, features in zip(labels, named_features(version), strict=True)
        ]

        def peer_error(setting: str, length: int) -> float:
            (folder / "rows").write_text("".join(lines[:length]))  # noqa: B023
            run_vw(f"--cbify {count} --cb_explore_adf {setting} -d", folder / "rows", "-p", folder / "played")
            return float((np.loadtxt(folder / "played") != labels[:length] + 1).mean())

        tried = {setting: peer_error(setting, LONG_STREAM) for setting in SETTINGS}
        best = sorted(tried, key=tried.__getitem__)[:2]  # On a long stream, only the best two go all the way.
        errors += [peer_error(s, len(rows)) if len(rows) > LONG_STREAM else tried[s] for s in best]
    banditron = min(error(Banditron(gamma, random_state=0)) for gamma in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3))
    return [
        name,
        f"{len(rows):,}",
        *(f"{value:.4f}" for value in (error(AutoPolicy()), error(OffsetLinear()), min(errors), banditron)),
    ]


if __name__ == "__main__":
    names = [*sys.argv[1:], "synsep", "synnonsep", "letter", "pendigits", "satimage", "optdigits"]
    with tempfile.TemporaryDirectory() as scratch:
        table = [compare(name, Path(scratch)) for name in names]
    report(
        "Share of wrong plays",
        ["stream", "rounds", "auto", "offset-linear", "Vowpal Wabbit", "Banditron"],
        table,
    )
