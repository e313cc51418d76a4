"""How often the verdict misleads, covers the truth, and finds a real gain.

python -m benchmarks.calibration [ridge | auto | shortlist] [SEEDS]
"""

import math
import re
import sys
from typing import Any

import numpy as np
from joblib import Parallel, delayed

import otree_cli
from benchmarks.misleading_logs import KINDS, people
from benchmarks.shared import report
from otree_cli.core.seeds import stream
from otree_cli.evaluation.intervals import Interval

LEARNERS: dict[str, dict[str, Any]] = {
    "ridge": {"algo": "argmax-per-action", "settings": {"learner": "logistic"}},
    "auto": {},
    "shortlist": {"algo": "shortlist"},
}


def outcome(learner: str, kind: str, seed: int) -> list[float]:
    """Whether the log misled, was withheld, or had too little data; and given a verdict, what covered."""
    case = KINDS[kind](stream("calibration", kind, seed))
    if learner == "shortlist" and case.options["propensity"] == "estimate":
        return [math.nan] * 6
    found = otree_cli.fit(case.log, seed=seed, **LEARNERS[learner], **case.options)[1]
    if found.verdict in ("withheld", "insufficient_data"):
        return [0, found.verdict == "withheld", found.verdict == "insufficient_data", *[math.nan] * 3]
    value = sum(share * case.means[name] for name, share in found.action_shares.items())
    base = case.means[found.baseline]
    advised = re.search(r"'(\w+)' beats (?:every|that)", found.conclusion)
    misled = found.verdict == "gain" or bool(advised and case.means[advised[1]] < max(case.means.values()))

    def covers(interval: Interval, truth: float) -> bool:
        return interval.low - 1e-9 <= truth <= interval.high + 1e-9

    effects = all(covers(effect, case.means[name] - base) for name, effect in found.effects.items())
    return [misled, 0, 0, covers(found.gain, value - base), covers(found.estimates["dr"], value), effects]


def finds_gain(learner: str, lift: float, shift: float, seed: int) -> bool:
    """`b` pays `lift` more where the score is high, and as much less elsewhere. `shift` moves that border."""
    random = stream("power", seed)
    log = people(3000, random)
    chance = 0.4 + lift * (log.action == "b") * np.sign(log.score - shift)
    log["reward"] = 1 * (random.random_sample(3000) < chance)
    return otree_cli.fit(log, propensity="uniform", **LEARNERS[learner])[1].verdict == "gain"


def main(learner: str, seeds: int) -> None:
    parallel = Parallel(-1)
    rows = []
    for kind in KINDS:
        found = np.ma.masked_invalid(parallel(delayed(outcome)(learner, kind, seed) for seed in range(seeds)))
        rows.append([kind, *("" if rate is np.ma.masked else f"{rate:.1%}" for rate in found.mean(axis=0))])
    header = [
        "log",
        "misled",
        "withheld",
        "too little data",
        "gain covered",
        "value covered",
        "effects covered",
    ]
    report(f"{learner}, {seeds} logs of each kind", header, rows)
    cases = [(lift, shift) for shift in (0.0, 0.5) for lift in (0.09, 0.12, 0.15)]
    rates = [
        np.mean(parallel(delayed(finds_gain)(learner, *case, n) for n in range(seeds))) for case in cases
    ]
    report(
        "Real gains found",
        [f"lift {lift}, border {shift}" for lift, shift in cases],
        [[f"{r:.0%}" for r in rates]],
    )


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "ridge", int(sys.argv[2]) if sys.argv[2:] else 200)
