"""Changing catalogues against `--cb_adf`, and one decision against Vowpal Wabbit's Python calls.

python -m benchmarks.action_sets
"""

import re
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from vowpalwabbit import Workspace

import otree_cli
from benchmarks.shared import OTREE, PEER, Documents, fastest, measure, report, run_vw
from otree_cli.api.policy import Policy
from otree_cli.core.arrays import Floats
from otree_cli.core.seeds import stream
from otree_cli.io.formats.vw import spell_examples
from otree_cli.simulation.logging import Uniform
from otree_cli.simulation.problems import catalogue_environment
from otree_cli.simulation.rewards import Binary
from otree_cli.simulation.supervised import Labelled

SETTINGS = [
    f"--cb_adf {products} {learning}"
    for products in ("-q UA", "-q ::")
    for learning in ("", "-l 0.1", "-l 0.02", "--cb_type dr -l 0.1")
]


def examples(rows: int, seed: int, problem: int) -> tuple[list[str], Floats]:
    """Multi-line examples with a uniformly logged action each, and every action's expected reward."""
    random = stream("catalogue", seed, problem)
    environment = catalogue_environment(rows, random, stream("problem", problem))
    everyone = Labelled.of(environment, np.zeros((0, 0)))
    actions, chances = Uniform().distribution(everyone, everyone.rows, random).draw(random)
    costs = 0 - Binary().draw(environment.pays(actions), random)
    features = environment.features
    labels = ((int(a), f"{cost:g}:{p:g}") for a, cost, p in zip(actions, costs, chances, strict=True))
    assert features.sparse and environment.action_features and environment.means is not None  # noqa: PT018
    return list(spell_examples(features.sparse, environment.action_features, labels)), environment.means


def race(folder: Path, rows: int, problem: int) -> list[str]:
    log = folder / "log.vw"
    test = folder / "test.vw"
    model = folder / "model"
    fresh, means = examples(5000, 1, problem)
    log.write_text("".join(examples(rows, 0, problem)[0]))
    test.write_text("".join(fresh))
    ours = measure(*OTREE, "fit", log, "--out", folder / "policy").seconds
    value = means[np.arange(len(means)), otree_cli.load_policy(folder / "policy").predict(test)].mean()
    peers = []
    for setting in SETTINGS:
        seconds = measure(*PEER, *setting.split(), "-d", log, "-f", model, tries=1).seconds
        run_vw("-t -d", test, "-i", model, "-p", folder / "theirs")
        chosen = [int(line.partition(":")[0]) for line in (folder / "theirs").read_text().split()]
        peers.append((means[np.arange(len(means)), chosen].mean(), seconds))
    quickest = min(seconds for _, seconds in peers)
    values = (means.mean(), means.max(axis=1).mean(), value, max(peers)[0])
    return [
        f"{rows:,}",
        *(f"{v:.4f}" for v in values),
        f"{ours:.2f}",
        f"{quickest:.2f} ({quickest / ours:.1f}x)",
    ]


def covers(seed: int) -> list[bool]:
    """A policy is fitted on one log, and judged on another whose items are all new. Values are costs."""
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log.vw")
        fresh, means = examples(2000, 2 + seed, seed % 10)
        log.write_text("".join(examples(1000, 0, seed % 10)[0]))
        policy, _ = otree_cli.fit(log)
        log.write_text("".join(fresh))
        found = otree_cli.evaluate(policy, log)
        value = means[np.arange(len(means)), policy.predict(log)].mean()
    return [
        interval.low <= truth <= interval.high
        for interval, truth in ((found.estimates["dr"], -value), (found.gain, value - means.mean()))
    ]


def microseconds(call: Callable[[Any], object], items: Sequence[Any]) -> float:
    return fastest(lambda: [call(item) for item in items], 5) / len(items) * 1e6


def one_row(folder: Path) -> list[list[str]]:
    table = []
    logs = {
        f"{k} actions, 75 features": ([*Documents.draw(2000, k, stream(k)).vw_lines()], f"--cb {k}")
        for k in (4, 64)
    }
    logs["8 actions with features"] = (examples(2000, 0, 0)[0], "--cb_adf -q UA")
    for name, (lines, setting) in logs.items():
        (folder / "log.vw").write_text("".join(lines))
        policy = otree_cli.fit(folder / "log.vw", algo="auto" if "adf" in setting else "shortlist")[0]
        pairs = [(re.sub(r"\d+:-?\d:[\d.]+ ", "", line).strip(), line.strip()) for line in lines]
        peers = [
            Workspace(f"{setting} {mode} --quiet")
            for mode in ([""] if "adf" in setting else ["", "--cb_force_legacy"])
        ]

        def ours(pair: tuple[str, str], learning: bool, policy: Policy = policy) -> None:
            action, chance = policy.decide(pair[0])
            if learning:
                policy.learn(pair[0], action, float(len(pair[1]) % 2), chance)

        def theirs(pair: tuple[str, str], learning: bool, peer: Workspace) -> None:
            peer.predict(pair[0])
            if learning:
                peer.learn(pair[1])

        row = [name]
        for learning in (False, True):
            quickest = min(microseconds(partial(theirs, learning=learning, peer=p), pairs) for p in peers)
            row += [f"{microseconds(partial(ours, learning=learning), pairs):.0f}", f"{quickest:.0f}"]
        table.append(row)
    return table


def main(folder: Path) -> None:
    races = [race(folder, rows, problem) for problem, rows in enumerate((5000, 30_000, 200_000, 1_000_000))]
    report(
        "Value on unseen items",
        ["rows", "random", "optimal", "otree", "its best", "otree, s", "its quickest, s"],
        races,
    )
    rates = np.mean(Parallel(-1)(delayed(covers)(seed) for seed in range(200)), axis=0)
    report("Coverage over 200 logs", ["value", "gain"], [[f"{rate:.1%}" for rate in rates]])
    report(
        "Microseconds an example",
        ["", "decide", "its predict", "decide and learn", "its predict and learn"],
        one_row(folder),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
