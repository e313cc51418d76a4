"""How often the verdict misleads, covers the truth, and finds a real gain.

python -m benchmarks.calibration [ridge | auto | shortlist] [SEEDS] [PART OF A KIND'S NAME]...
"""

import math
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

import otree_cli
from benchmarks import exported_logs, misleading_logs
from benchmarks.misleading_logs import Case, people
from benchmarks.shared import report
from otree_cli.core.seeds import stream
from otree_cli.evaluation.intervals import Interval
from otree_cli.evaluation.report import Report

KINDS = misleading_logs.KINDS | exported_logs.FAULTY | exported_logs.SOUND
LEARNERS: dict[str, dict[str, Any]] = {
    "ridge": {"algo": "argmax-per-action", "settings": {"learner": "logistic"}},
    "auto": {},
    "shortlist": {"algo": "shortlist"},
}


COUNTS = ("misled", "no verdict", "a winner named")
INTERVALS = (
    "gain",
    "value",
    "over the log",
    "logged",
    "best action",
    "effects",
    "lifts",
    "ranking",
    "groups",
)


def outcome(learner: str, kind: str, seed: int) -> list[float]:
    """The `COUNTS` for one log, and given a verdict, whether each of the `INTERVALS` covered."""
    case = KINDS[kind](stream("calibration", kind, seed))
    if not _applies(learner, case):
        return [math.nan] * len(COUNTS + INTERVALS)
    try:
        policy, found = _run(learner, case, seed)
    except otree_cli.InputError:
        if case.text is None:
            raise
        found = None
    if found is None or not found.is_trusted:
        return [0, 1, 0, *[math.nan] * len(INTERVALS)]
    logged = sum(action.rows * case.means[action.action] for action in found.actions) / found.rows
    means = case.means | {"logged": logged}
    covered = _covered(found, policy, case, means, seed)
    named = found.recommendation.kind != "none"
    return [_misled(found, case), 0, named, *(covered.get(name, math.nan) for name in INTERVALS)]


def _applies(learner: str, case: Case) -> bool:
    """Only a stream goes on from an earlier policy, and a stream estimates no propensities."""
    return case.options.get("propensity") != "estimate" if learner == "shortlist" else case.earlier is None


def _run(learner: str, case: Case, seed: int) -> tuple[Any, Report]:
    options = LEARNERS[learner] | case.options
    if "decisions" in options:
        return None, otree_cli.evaluate(None, case.log, seed=seed, **case.options)
    if case.earlier is not None:
        earlier = otree_cli.fit(case.earlier, seed=seed, **options)[0]
        return otree_cli.fit(case.log, from_policy=earlier, **case.options)
    if case.text is None:
        return otree_cli.fit(case.log, seed=seed, **options)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "log.csv").write_text(case.text)
        return otree_cli.fit(Path(folder, "log.csv"), seed=seed, **options)


def _covered(found: Report, policy: Any, case: Case, means: dict[str, float], seed: int) -> dict[str, float]:
    """A table whose intervals hold together counts as one. `groups` is the share of `explain`'s."""
    value = sum(share * means[name] for name, share in found.action_shares.items())
    if case.rewards:
        fresh = people(5000, stream("fresh", seed))
        value = float(np.mean(case.rewards(fresh, policy.predict(fresh))))
    control = means[found.control]
    covered: dict[str, float] = {
        "gain": _covers(found.gain, value - means[found.baseline]),
        "value": _covers(found.estimates["dr"], value),
        "over the log": _covers(found.gain_over_logged, value - means["logged"]),
        "logged": _covers(found.logged, means["logged"]),
        "effects": all(_covers(own, means[name] - control) for name, own in found.control_effects.items()),
        "lifts": all(_covers(own, means[name] / control - 1) for name, own in found.lifts.items()),
    }
    if found.best_action:
        covered["best action"] = _covers(found.best_constant, means[found.best_action])
    if case.rewards:  # Otherwise an action does the same for everyone, and no ranking gains anything.
        return covered
    if found.curve:
        covered["ranking"] = _covers(found.curve.ranking, 0)
    if policy and len(groups := otree_cli.explain(policy).groups):
        truths = groups.action.map(means) - groups.against.map(means | {"as logged": means["logged"]})
        covered["groups"] = ((groups.low - 1e-9 <= truths) & (truths <= groups.high + 1e-9)).mean()
    return covered


def _misled(found: Report, case: Case) -> bool:
    means = case.means
    best = max(mean for name, mean in means.items() if name not in case.retired)
    advice = found.recommendation
    false_gain = found.verdict == "gain" and means.get(found.baseline) == best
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

    header = ["log", *COUNTS, *INTERVALS]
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
