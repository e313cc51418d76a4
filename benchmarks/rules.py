"""`rule` beside EconML's `DRPolicyTree`: the share of the best gain, leaves on noise, and time.

python -m benchmarks.rules [PYTHON_WITH_ECONML]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import otree_cli
from benchmarks.shared import report
from otree_cli.core.arrays import Array, Floats, Ints
from otree_cli.core.seeds import Random, stream

# The peer runs in its own Python, since it pins other versions of our dependencies.
_PEER = """
import sys, time, warnings
import numpy as np
from econml.policy import DRPolicyTree
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeCV
warnings.simplefilter("ignore")
for path in sys.argv[1:]:
    log, started = np.load(path), time.process_time()
    tree = DRPolicyTree(max_depth=2, model_regression=RidgeCV(), model_propensity=DummyClassifier(),
                        random_state=0).fit(log["rewards"], log["actions"], X=log["X"])
    seconds = time.process_time() - started
    np.savez(path, chosen=tree.predict(log["fresh"]), seconds=seconds)
"""
CASES = [
    ("planted", 20_000, 10, 10),
    ("planted", 4000, 10, 10),
    ("weak", 20_000, 10, 10),
    ("crossed", 20_000, 10, 5),
    ("sloping", 20_000, 10, 5),
    ("noise", 4000, 10, 100),
    ("planted", 100_000, 20, 1),
]
"""The kind, the rows, the features, and how many logs."""


def chances(kind: str, X: Floats) -> Floats:
    """Of a reward, for each of three actions. The fourth feature moves them all alike."""
    best = np.where(X[:, 0] > 0.3, np.where(X[:, 1] > 0, 0, 1), np.where(X[:, 2] > -0.5, 2, 0))
    if kind == "crossed":
        best = 1 * ((X[:, 0] > 0) ^ (X[:, 1] > 0))
    elif kind == "sloping":
        best = 1 * (X[:, :3].sum(axis=1) > 0)
    lift = {"weak": 0.07, "noise": 0}.get(kind, 0.2)
    return np.asarray(0.3 + 0.1 * np.tanh(X[:, 3:4]) + lift * (best[:, None] == np.arange(3)))


def draw(kind: str, rows: int, width: int, random: Random) -> dict[str, Array]:
    X = random.normal(size=(rows, width))
    actions = random.randint(3, size=rows)
    rewards = 1.0 * (random.random_sample(rows) < chances(kind, X)[np.arange(rows), actions])
    return {"X": X, "actions": actions, "rewards": rewards, "fresh": random.normal(size=(20_000, width))}


def ours(log: dict[str, Array]) -> tuple[Ints, float]:
    started = time.process_time()
    rule = otree_cli.RulePolicy(random_state=0).fit(log["X"], log["actions"], log["rewards"])
    seconds = time.process_time() - started
    return rule.predict(log["fresh"]), seconds


def theirs(python: str, logs: list[dict[str, Array]]) -> list[tuple[Ints, float]]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.npz") for number in range(len(logs))]
        for path, log in zip(paths, logs, strict=True):
            np.savez(path, allow_pickle=False, **log)
        subprocess.run([python, "-c", _PEER, *paths], check=True)
        return [(found["chosen"], float(found["seconds"])) for found in (dict(np.load(p)) for p in paths)]


def summary(kind: str, logs: list[dict[str, Array]], results: list[tuple[Ints, float]]) -> list[str]:
    seconds = f"{np.median([seconds for _, seconds in results]):.2f}"
    if kind == "noise":
        return [f"one action on {np.mean([np.ptp(chosen) == 0 for chosen, _ in results]):.0%}", seconds]
    shares = []
    for log, (chosen, _) in zip(logs, results, strict=True):
        table = chances(kind, log["fresh"])
        table -= table.mean(axis=0).max()
        shares.append(table[np.arange(len(table)), chosen].mean() / table.max(axis=1).mean())
    return [f"{np.mean(shares):.1%} ({min(shares):.1%})", seconds]


def timed(frame: pd.DataFrame, algo: str) -> list[str]:
    otree_cli.fit(frame[:2000], algo=algo, propensity="uniform")  # Loads the compiled code.
    started = time.process_time()
    otree_cli.fit(frame, algo=algo, propensity="uniform")
    return [algo, f"{time.process_time() - started:.1f}"]


def main(python: str) -> None:
    has_peer = not subprocess.run([python, "-c", "import econml"], capture_output=True).returncode
    rows = []
    for kind, size, width, count in CASES:
        logs = [draw(kind, size, width, stream("rules", kind, size, seed)) for seed in range(count)]
        peer = summary(kind, logs, theirs(python, logs)) if has_peer else ["", ""]
        own = summary(kind, logs, [ours(log) for log in logs])
        rows.append([kind, f"{size:,} x {width}", str(count), *own, *peer])
    header = ["log", "size", "logs", "rule", "CPU s", "DRPolicyTree", "CPU s"]
    report("Share of the best gain: mean (worst)", header, rows)
    frame = pd.DataFrame(logs[0]["X"]).assign(action=logs[0]["actions"], reward=logs[0]["rewards"])
    report(
        "The whole of fit, on the last log", ["", "CPU seconds"], [timed(frame, a) for a in ("rule", "auto")]
    )


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else sys.executable)
