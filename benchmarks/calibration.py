"""How often the verdict misleads, covers the truth, and finds a real gain.

python -m benchmarks.calibration [ridge | auto | shortlist] [SEEDS] [PART OF A KIND'S NAME]...
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from joblib import Parallel, delayed

import otree_cli
from benchmarks.misleading_logs import KINDS, Case, people
from benchmarks.shared import report
from otree_cli.core.seeds import stream
from otree_cli.evaluation.intervals import Interval
from otree_cli.evaluation.report import Report

LEARNERS: dict[str, dict[str, Any]] = {
    "ridge": {"algo": "argmax-per-action", "settings": {"learner": "logistic"}},
    "auto": {},
    "shortlist": {"algo": "shortlist"},
}


def outcome(learner: str, kind: str, seed: int) -> list[float]:
    """Whether the log misled, was withheld, or had too little data; and given a verdict, what covered."""
    case = KINDS[kind](stream("calibration", kind, seed))
    options = LEARNERS[learner] | case.options
    if not _applies(learner, case):
        return [math.nan] * 7
    if "decisions" in options:
        found = otree_cli.evaluate(None, case.log, seed=seed, **case.options)
    else:
        policy, found = otree_cli.fit(case.log, seed=seed, **options)
    if case.refitted:
        policy, found = otree_cli.fit(case.log, from_policy=policy, **case.options)
    if found.verdict in ("withheld", "insufficient_data"):
        return [0, found.verdict == "withheld", found.verdict == "insufficient_data", *[math.nan] * 4]
    means = case.means
    value = sum(share * means[name] for name, share in found.action_shares.items())
    if case.rewards:
        fresh = people(5000, stream("fresh", seed))
        value = float(np.mean(case.rewards(fresh, policy.predict(fresh))))
    base = means[found.baseline]
    control = means[found.control]
    return [
        _misled(found, means),
        0,
        0,
        _covers(found.gain, value - base),
        _covers(found.estimates["dr"], value),
        all(_covers(own, means[name] - base) for name, own in found.effects.items()),
        all(_covers(own, means[name] / control - 1) for name, own in found.lifts.items()),
    ]


def _applies(learner: str, case: Case) -> bool:
    """Only a stream goes on from an earlier policy, and a stream estimates no propensities."""
    return case.options.get("propensity") != "estimate" if learner == "shortlist" else not case.refitted


def _misled(found: Report, means: dict[str, float]) -> bool:
    best = max(means.values())
    advice = found.recommendation
    false_gain = found.verdict == "gain" and means[found.baseline] == best
    return (
        false_gain or advice.kind == "policy" or (advice.action is not None and means[advice.action] < best)
    )


def _covers(interval: Interval | None, truth: float) -> bool:
    return interval is None or interval.low - 1e-9 <= truth <= interval.high + 1e-9


def guarded(learner: str, bound: float, seed: int) -> list[float]:
    """`b` sells more to everyone, and brings returns where the score is high: 0.08 a row, if all get it."""
    random = stream("guardrail", str(bound), seed)
    log = people(3000, random)
    treated = log.action == "b"
    log["reward"] = 1 * (random.random_sample(3000) < 0.3 + 0.15 * treated)
    log["returned"] = 1 * (random.random_sample(3000) < 0.05 + 0.16 * treated * (log.score > 0))
    options: dict[str, Any] = LEARNERS[learner] | {"baseline": "a", "guardrail": f"returned<={bound}"}
    policy, found = otree_cli.fit(log, propensity="uniform", seed=seed, **options)
    fresh = people(20_000, random)
    chosen = policy.predict(fresh) == "b"
    held = found.guardrails["returned"] == "held"
    broken = np.mean(0.16 * chosen * (fresh.score > 0)) > bound
    advice = found.recommendation
    misled = broken if advice.kind == "policy" else advice.action == "b" and bound < 0.08
    misled |= advice.action == "a"  # Where the score is low, `b` gains and brings no returns.
    return [held, held and broken, misled, chosen.mean()]


def finds_gain(learner: str, lift: float, shift: float, seed: int) -> bool:
    """`b` pays `lift` more where the score is high, and as much less elsewhere. `shift` moves that border."""
    random = stream("power", seed)
    log = people(3000, random)
    chance = 0.4 + lift * (log.action == "b") * np.sign(log.score - shift)
    log["reward"] = 1 * (random.random_sample(3000) < chance)
    return otree_cli.fit(log, propensity="uniform", **LEARNERS[learner])[1].verdict == "gain"


def rates(measure: Callable[..., object], seeds: int, *arguments: object) -> list[str]:
    found = np.ma.masked_invalid(Parallel(-1)(delayed(measure)(*arguments, seed) for seed in range(seeds)))
    return ["" if rate is np.ma.masked else f"{rate:.1%}" for rate in found.reshape(seeds, -1).mean(axis=0)]


def main(learner: str, seeds: int, wanted: Sequence[str]) -> None:
    """`wanted` narrows it to some kinds, to `guardrails` or to `power`, or further, as in `power 0.09`."""

    def is_wanted(name: str) -> bool:
        return not wanted or any(part in name for part in wanted)

    header = ["log", "misled", "withheld", "too little data", "gain", "value", "effects", "lifts"]
    rows = [[kind, *rates(outcome, seeds, learner, kind)] for kind in filter(is_wanted, KINDS)]
    report(f"{learner}, {seeds} logs of each kind, and how often the intervals covered", header, rows)
    if bounds := [bound for bound in (0.02, 0.05, 0.079) if is_wanted(f"guardrails {bound}")]:
        header = ["bound", "held", "held but truly broken", "wrong recommendation", "rows treated"]
        report("Guardrails", header, [[f"{b}", *rates(guarded, seeds, learner, b)] for b in bounds])
    if lifts := [lift for lift in (0.09, 0.12, 0.15) if is_wanted(f"power {lift}")]:
        cases = [(lift, shift) for shift in (0.0, 0.5) for lift in lifts]
        found = [rates(finds_gain, seeds, learner, *case)[0] for case in cases]
        report("Real gains found", [f"lift {lift}, border {shift}" for lift, shift in cases], [found])


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "ridge", int(sys.argv[2]) if sys.argv[2:] else 200, sys.argv[3:])
