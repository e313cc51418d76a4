"""Our defaults, against Vowpal Wabbit at the best of several settings for each stream.

python -m benchmarks.online_errors [RCV1_SAMPLE]
python -m benchmarks.online_errors --held-out FILE...

The first plays the streams on which the defaults were chosen. The second plays labelled files that set no
default, for at most 5,000 rounds each.
"""

import itertools
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.shared import named_features, report, run_vw
from otree_cli.algorithms.auto import AutoPolicy, online_workload
from otree_cli.algorithms.banditron import Banditron
from otree_cli.algorithms.base import Algorithm, OnlineAlgorithm
from otree_cli.algorithms.offset_linear import OffsetLinear
from otree_cli.core.arrays import Ints, SparseRows, as_rows
from otree_cli.core.log import ActionSet
from otree_cli.core.seeds import Random, stream
from otree_cli.simulation.sources import display_name, load_source
from otree_cli.simulation.streams import as_stream

EXPLORATION = ("--epsilon 0", "--epsilon 0.02", "--squarecb --gamma_scale 1000")
SETTINGS = [
    f"{how} {loss} -l {rate}"
    for how, loss, rate in itertools.product(EXPLORATION, ("", "--loss0 -1 --loss1 1"), (0.1, 0.5))
]
BAKE_OFF_SETTINGS = [
    f"{how} {loss}"
    for how in (
        "--regcbopt --mellowness 0.001",
        "--epsilon 0",
        "--bag 4 --greedify",
        "--cover 4 --psi 0.1 --nounif",
    )
    for loss in ("", "--loss0 -1 --loss1 0")
]
"""Four of the ways to explore in Bietti, Agarwal and Langford's bake-off, with both encodings of a loss."""
LONG_STREAM = 100_000
HELD_OUT_ROUNDS = 5000
MOST_DENSE_FEATURES = 1000
MARGIN = 0.03


def peer_error(rows: SparseRows, labels: Ints, count: int, settings: list[str], folder: Path) -> float:
    versions = [rows]
    is_dense = len(rows.values) >= len(rows) * rows.width / 3 and rows.width <= MOST_DENSE_FEATURES
    if is_dense:  # Then its features are offered standardised too.
        table = rows.dense()
        spreads = table.std(axis=0)
        versions.append(as_rows((table - table.mean(axis=0)) / np.where(spreads > 0, spreads, 1)))
    errors = []
    for version in versions:
        lines = [
            f"{label + 1} | {text}\n" for label, text in zip(labels, named_features(version), strict=True)
        ]

        def error(setting: str, length: int) -> float:
            (folder / "rows").write_text("".join(lines[:length]))  # noqa: B023
            run_vw(f"--cbify {count} --cb_explore_adf {setting} -d", folder / "rows", "-p", folder / "played")
            return float((np.loadtxt(folder / "played") != labels[:length] + 1).mean())

        tried = {setting: error(setting, LONG_STREAM) for setting in settings}
        best = sorted(tried, key=tried.__getitem__)[:2]  # On a long stream, only the best two go all the way.
        errors += [error(s, len(rows)) if len(rows) > LONG_STREAM else tried[s] for s in best]
    return min(errors)


def compare(where: str, most: int, settings: list[str], folder: Path) -> tuple[int, list[float]]:
    """The rounds, and the errors of `auto`, `offset-linear`, Vowpal Wabbit and the Banditron."""
    source = load_source(where, online=True)
    chunks = list(as_stream(source, stream(0, display_name(where), 0), min(len(source), most)))
    rows = replace(SparseRows.join([chunk.contexts for chunk in chunks]), width=chunks[0].contexts.width)
    labels = np.concatenate([chunk.environment.labels for chunk in chunks])
    count = chunks[0].environment.action_count

    def error(algorithm: Algorithm) -> float:
        player = algorithm.resolve(online_workload(rows, count))
        assert isinstance(player, OnlineAlgorithm)
        payoffs = SparseRows.one_hot(labels, count)
        draws = Random(0).random_sample(len(rows))
        played = player.new_policy(count, rows.width).play(rows, ActionSet(count), payoffs, draws)
        return float((played != labels).mean())

    banditron = min(error(Banditron(gamma)) for gamma in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3))
    peer = peer_error(rows, labels, count, settings, folder)
    return len(rows), [error(AutoPolicy()), error(OffsetLinear()), peer, banditron]


def main(arguments: list[str]) -> None:
    held_out = arguments[:1] == ["--held-out"]
    tuned_on = ["synsep", "synnonsep", "letter", "pendigits", "satimage", "optdigits"]
    names = arguments[1:] if held_out else arguments + tuned_on
    most = HELD_OUT_ROUNDS if held_out else sys.maxsize
    settings = SETTINGS + BAKE_OFF_SETTINGS if held_out else SETTINGS
    with tempfile.TemporaryDirectory() as scratch:
        found = {display_name(name): compare(name, most, settings, Path(scratch)) for name in names}
    table = [[name, f"{rounds:,}", *(f"{e:.4f}" for e in errors)] for name, (rounds, errors) in found.items()]
    errors = np.array([errors for _, errors in found.values()])
    gaps = errors - errors[:, 2:3]
    table.append(["mean", "", *(f"{mean:.4f}" for mean in errors.mean(axis=0))])
    table.append([f"ahead by over {MARGIN}", "", *map(str, (gaps < -MARGIN).sum(axis=0))])
    table.append([f"behind by over {MARGIN}", "", *map(str, (gaps > MARGIN).sum(axis=0))])
    header = ["stream", "rounds", "auto", "offset-linear", "Vowpal Wabbit", "Banditron"]
    report("Share of wrong plays", header, table)


if __name__ == "__main__":
    main(sys.argv[1:])
