"""The verdict on two public experiments: on samples of one, and over seeds on the other.

python -m benchmarks.real_logs HILLSTROM_CSV STARBUCKS_TRAINING_CSV STARBUCKS_TEST_CSV
"""

import sys
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import otree_cli
from benchmarks.shared import report
from otree_cli.core.seeds import stream
from otree_cli.evaluation.intervals import TAIL, critical_value

HILLSTROM: dict[str, Any] = {
    "action": "segment",
    "reward": "spend",
    "propensity": "uniform",
    "drop": ["visit", "conversion"],
}
STARBUCKS: dict[str, Any] = {
    "action": "Promotion",
    "reward": "purchase",
    "propensity": "uniform",
    "action_cost": {"Yes": 0.015},
}
SAMPLES = 100


def on_a_sample(log: pd.DataFrame, rows: int, number: int) -> tuple[bool, bool, str]:
    """Whether there was a verdict, whether the men's e-mail beat none, and the recommendation."""
    sample = log.sample(rows, random_state=stream("hillstrom", rows, number))
    found = otree_cli.fit(sample, **HILLSTROM)[1]
    has_verdict = found.verdict in ("gain", "no_gain")
    effect = found.control_effects["Mens E-Mail"]
    advice = found.recommendation
    return has_verdict, bool(has_verdict and effect and effect.low > 0), advice.action or advice.kind


def hillstrom(path: str) -> None:
    log = pd.read_csv(path)
    table = []
    for rows in (6000, 20_000):
        found = Parallel(-1)(delayed(on_a_sample)(log, rows, number) for number in range(SAMPLES))
        verdicts, wins, advice = zip(*found, strict=True)
        advised = ", ".join(f"{name} {count}" for name, count in Counter(advice).most_common())
        table.append([f"{rows:,}", str(sum(verdicts)), str(sum(wins)), advised])
    header = ["rows", "a verdict", "the men's e-mail beats none", "recommended"]
    report(f"Hillstrom, {SAMPLES} samples of each size", header, table)


def with_a_seed(path: str, seed: int) -> tuple[float, float, bool, float]:
    """The gain, its standard error, whether it was shown, and the share reported less that of `predict`."""
    policy, found = otree_cli.fit(path, algo="rule", seed=seed, **STARBUCKS)
    gain = found.gain
    treated = np.mean(policy.predict(pd.read_csv(path)) == "Yes")
    return (
        gain.value,
        (gain.high - gain.low) / (2 * critical_value(TAIL)),
        found.verdict == "gain",
        found.action_shares["Yes"] - treated,
    )


def starbucks(path: str) -> None:
    gains, errors, shown, gaps = np.array(
        Parallel(-1)(delayed(with_a_seed)(path, seed) for seed in range(10))
    ).T
    spread = gains.std(ddof=1)
    figures = {
        "mean gain": f"{gains.mean():.5f}",
        "standard deviation": f"{spread:.5f}",
        "as a share of the standard error": f"{spread / errors.mean():.2f}",
        "gain shown": f"{shown.sum():.0f}",
        "largest gap in the share treated": f"{np.abs(gaps).max():.4f}",
    }
    report("Starbucks with rule, ten seeds", list(figures), [list(figures.values())])


def net_revenue(training: str, test: str) -> None:
    """Among the rows that a policy picks: what the promoted half brought in, less what the other half did."""
    log = pd.read_csv(test)
    dollars = np.where(log.Promotion == "Yes", 10 * log.purchase - 0.15, -10 * log.purchase)
    table = []
    for algo in ("auto", "rule"):
        picked = dollars[otree_cli.fit(training, algo=algo, **STARBUCKS)[0].predict(log) == "Yes"]
        error = picked.std() * np.sqrt(len(picked))
        table.append([algo, f"{len(picked):,}", f"${picked.sum():.0f}", f"${error:.0f}"])
    report("Starbucks, on the test rows", ["policy", "rows picked", "net revenue", "standard error"], table)


if __name__ == "__main__":
    hillstrom(sys.argv[1])
    starbucks(sys.argv[2])
    net_revenue(sys.argv[2], sys.argv[3])
