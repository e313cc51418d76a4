"""Accuracy and time against the number of actions, on the million-row logs of configs/many-actions.yaml.

python -m benchmarks.many_actions [SETTING]...

Each SETTING is one of Vowpal Wabbit's to try. By default it has the one that is most accurate here.
"""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.shared import fastest, named_features, report
from benchmarks.streaming import HEADER, SETTINGS, race
from otree_cli import OffsetLinear, Shortlist
from otree_cli.core.arrays import Ints, Matrix, as_rows
from otree_cli.core.log import Log
from otree_cli.core.seeds import stream
from otree_cli.features.encoding import fit_encoder
from otree_cli.simulation.catalogue import WORDNET
from otree_cli.simulation.logging import Incumbent, simulate_log
from otree_cli.simulation.rewards import Binary
from otree_cli.simulation.sources import load_source


def draw(name: str) -> tuple[Log, Matrix, Ints]:
    random = stream(0, name, 0)
    environment = load_source(name).environment(random)
    test, train = (environment.take(rows) for rows in np.split(random.permutation(len(environment)), [8000]))
    encoder = fit_encoder(train.features)
    log, _ = simulate_log(train, encoder.encode(train.features), Incumbent(), Binary(), random, 1_000_000)
    return replace(log, units=None), encoder.encode(test.features), test.labels


def main(folder: Path, settings: Sequence[str]) -> None:
    in_memory = []
    from_text = []
    for name in WORDNET:
        log, contexts, labels = draw(name)
        row = [f"{log.action_count}"]
        many = as_rows(contexts[np.tile(np.arange(len(labels)), 10)])
        for policy in (Shortlist(), Shortlist(candidates="all"), OffsetLinear()):
            policy.set_params(random_state=0).fit(log.features, log.actions, log.rewards, log.propensities)
            row += [
                f"{(policy.predict(contexts) == labels).mean():.3f}",
                f"{fastest(partial(policy.predict, many)) / len(many) * 1e6:.1f}",
            ]
        in_memory.append(row)
        feedback = zip(
            log.actions, log.rewards, log.propensities, named_features(as_rows(log.features)), strict=True
        )
        (folder / "log.vw").write_text(
            "".join(f"{a + 1}:{0 - r:g}:{p:.6g} | {text}\n" for a, r, p, text in feedback)
        )
        from_text.append(
            [
                row[0],
                *race(
                    folder / "log.vw",
                    list(named_features(as_rows(contexts))),
                    labels,
                    log.action_count,
                    settings,
                ),
            ]
        )
    report(
        "Accuracy, and microseconds to decide a row",
        ["k", "shortlist", "µs", "flat", "µs", "offset-linear", "µs"],
        in_memory,
    )
    report("otree fit --algo shortlist against --cb", ["k", *HEADER], from_text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:] or SETTINGS[-1:])
