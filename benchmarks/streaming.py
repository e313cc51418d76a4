"""Whole process against whole process on one file, and how time and memory grow with the log.

python -m benchmarks.streaming RCV1_SAMPLE
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import MiniBatchKMeans

import otree_cli
from benchmarks.shared import OTREE, PEER, measure, named_features, report, run_vw, take_turns, vw_choices
from otree_cli.core.arrays import Array, Ints
from otree_cli.core.seeds import stream
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.selection import Features
from otree_cli.simulation.dataset import Dataset
from otree_cli.simulation.sources import load_source


def write_log(path: Path, lines: Array, labels: Ints, count: int, rows: int) -> Path:
    """Documents drawn with replacement, each with a uniformly logged action."""
    random = stream("log", count, rows)
    drawn = random.randint(len(lines), size=rows)
    actions = random.randint(count, size=rows)
    with path.open("w") as file:
        file.writelines(
            f"{a + 1}:{-int(a == labels[n])}:{1 / count} | {lines[n]}\n"
            for n, a in zip(drawn, actions, strict=True)
        )
    return path


def race(log: Path, test: Sequence[str], labels: Ints, count: int, settings: Sequence[str]) -> list[str]:
    """Our time and error, and those of Vowpal Wabbit's quickest and most accurate settings."""
    folder = log.parent
    tries = 5 if count < 10 else 1
    (folder / "test.vw").write_text("".join(f"| {line}\n" for line in test))
    own: list[str | Path] = [*OTREE, "fit", log, "--algo", "shortlist", "--out", folder / "policy"]
    models = [folder / f"model-{number}" for number in range(len(settings))]
    rivals: list[list[str | Path]] = [
        [*PEER, "--cb", str(count), *setting.split(), "-d", log, "-f", model]
        for setting, model in zip(settings, models, strict=True)
    ]
    ours, *theirs = take_turns([own, *rivals], tries)
    if tries == 1:  # The peer takes minutes, over which the machine's slow spells even out.
        ours = min(ours, measure(*own, tries=4).seconds)
    error = (
        otree_cli.load_policy(folder / "policy").predict(folder / "test.vw").astype(int) - 1 != labels
    ).mean()
    peers = []
    for setting, model, seconds in zip(settings, models, theirs, strict=True):
        run_vw("-t -d", folder / "test.vw", "-i", model, "-p", folder / "theirs")
        peers.append((seconds, (vw_choices(folder / "theirs", legacy="legacy" in setting) != labels).mean()))
    chosen = (min(peers), min(peers, key=lambda peer: peer[1]))
    return [
        f"{ours:.2f}",
        f"{error:.3f}",
        *(cell for s, e in chosen for cell in (f"{s:.1f} ({s / ours:.1f}x)", f"{e:.3f}")),
    ]


HEADER = ["otree, s", "error", "its quickest, s", "error", "its most accurate, s", "error"]
SETTINGS = ("", "--cb_force_legacy", "--cb_force_legacy --cb_type dm -b 24")


def write_tables(folder: Path, rows: int) -> list[Path]:
    random = stream("table", rows)
    table = pd.DataFrame(random.normal(size=(rows, 20)).round(3)).add_prefix("x")
    table["action"] = random.randint(4, size=rows)
    table["reward"] = (table.action == table.iloc[:, :4].to_numpy().argmax(axis=1)).astype(int)
    table["propensity"] = 0.25
    table.to_csv(folder / "log.csv", index=False)
    table.to_parquet(folder / "log.parquet", row_group_size=100_000)
    return [folder / "log.csv", folder / "log.parquet"]


def fit(log: Path) -> tuple[float, float]:
    return measure(*OTREE, "fit", log, "--algo", "shortlist", "--out", log.with_name("policy"), tries=2)[:2]


def documents(sample: str) -> tuple[Array, Ints, Features]:
    """The sample in a random order: each document's features as text, its topic, and the features."""
    dataset = load_source(sample)
    assert isinstance(dataset, Dataset)
    order = stream("documents").permutation(len(dataset))
    features = dataset.features[order]
    assert features.sparse is not None
    return np.array(list(named_features(features.sparse)), object), dataset.labels.best.codes[order], features


def main(sample: str, folder: Path) -> None:
    lines, topics, features = documents(sample)
    # The sample has four topics. For 1,024 actions, the labels are clusters of its documents.
    matrix = fit_encoder(features).encode(features)
    clusters = MiniBatchKMeans(1024, init="random", n_init=1, max_iter=2, random_state=0).fit_predict(matrix)
    races = []
    for count, labels, rows in ((4, topics, 1_000_000), (1024, clusters, 100_000)):
        log = write_log(folder / "log.vw", lines[3000:], labels[3000:], count, rows)
        # With many actions the last setting is both the quickest and the most accurate. Others take minutes.
        found = race(log, lines[:3000].tolist(), labels[:3000], count, SETTINGS[-1 if count > 4 else 0 :])
        races.append([f"{count:,}", f"{rows:,}", *found])
    report("otree fit --algo shortlist against --cb", ["k", "rows", *HEADER], races)

    sizes = []
    for rows in (100_000, 1_000_000):
        logs = [write_log(folder / "log.vw", lines, topics, 4, rows), *write_tables(folder, rows)]
        sizes.append({log.suffix: fit(log) for log in logs})
    growth = [
        [kind, *(f"{a:.1f} to {b:.1f} ({b / a:.2f}x)" for a, b in zip(small, sizes[1][kind], strict=True))]
        for kind, small in sizes[0].items()
    ]
    report("From 100,000 to 1,000,000 rows", ["format", "seconds", "MB"], growth)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
