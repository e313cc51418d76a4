"""How much of the best gain a budgeted policy gets, and how often the curve's band covers the truth.

python -m benchmarks.budgets [LOGS] [KIND]...
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar

import otree_cli
from benchmarks.shared import report
from otree_cli.core.arrays import Floats
from otree_cli.core.seeds import Random, stream
from otree_cli.deciding.budget import allocate
from otree_cli.evaluation.spending import Steps

ROWS = 20_000
ACTIONS = np.array(["none", "letter", "call"])
PRICES = np.array([0, 0.03, 0.1])
SHARES = (0.1, 0.25, 0.4, 0.6, 0.8)
"""The budgets, as shares of the price of calling everyone."""

LIFTS: dict[str, Callable[[Floats], tuple[Floats, Floats]]] = {
    "smooth": lambda x: (0.2 * x[0], 0.5 * x[1] * (0.5 + 0.5 * x[0])),
    "segments": lambda x: (0.15 * (x[0] > 0.5), 0.35 * (x[1] > 0.6) + 0.15 * (x[2] > 0.7)),
    "weak": lambda x: (0.08 * x[0], 0.2 * x[1]),
}
"""What a letter and a call add to the chance of a sale."""


def draw(kind: str, random: Random) -> tuple[pd.DataFrame, Floats]:
    """Ten uniform features, and each action's chance of a sale."""
    x = random.random_sample((10, ROWS))
    chances = (0.1 + 0.2 * x[3])[:, None] + np.column_stack([np.zeros(ROWS), *LIFTS[kind](x)])
    return pd.DataFrame(x.T).add_prefix("x"), chances


def best_gain(net: Floats, spend: float) -> float:
    """The optimum of the linear program, from its dual: no plan within the budget gains more."""

    def bound(rate: float) -> float:
        return float((net - rate * PRICES).max(axis=1).mean() + rate * spend)

    return float(minimize_scalar(bound, bounds=(0, 30), options={"xatol": 1e-6}).fun)


def trial(kind: str, seed: int) -> Floats:
    """At each budget: the share of the best gain, whether the band covered, and its width."""
    random = stream("budgets", kind, seed)
    rows = np.arange(ROWS)
    log, chances = draw(kind, random)
    played = random.randint(3, size=ROWS)
    log = log.assign(action=ACTIONS[played], reward=1 * (random.random_sample(ROWS) < chances[rows, played]))
    prices = dict(zip(ACTIONS.tolist(), PRICES.tolist(), strict=True))
    policy, found = otree_cli.fit(log, propensity="uniform", action_cost=prices, seed=seed)
    fresh, chances = draw(kind, random)
    net = chances - chances[:, :1] - PRICES
    curve = found.to_frames()["curve"]
    scores = policy.scores(fresh)["score_" + ACTIONS].to_numpy()
    steps = Steps.of(scores, PRICES)
    results = []
    for spend in PRICES.max() * np.array(SHARES):
        chosen = allocate(scores, PRICES, spend * ROWS, np.full(3, np.inf), ACTIONS.tolist())
        point = curve.loc[(curve.spend - spend).abs().idxmin()]
        truth = net[rows, steps.after(steps.affordable(point.spend * ROWS))].mean()
        share = net[rows, chosen].mean() / best_gain(net, spend)
        results.append([share, point.low <= truth <= point.high, point.high - point.low])
    return np.array(results)


def main(logs: int, kinds: list[str]) -> None:
    header = ["log", "", *(f"{share:.0%}" for share in SHARES)]
    covered = []
    rows = []
    for kind in kinds:
        shares, covers, widths = np.array([trial(kind, seed) for seed in range(logs)]).transpose(2, 0, 1)
        covered.append(covers)
        rows += [
            [kind, "share of the best gain, mean", *(f"{share:.1%}" for share in shares.mean(axis=0))],
            ["", "the worst log's", *(f"{share:.1%}" for share in shares.min(axis=0))],
            ["", "band covers", *(f"{rate:.0%}" for rate in covers.mean(axis=0))],
            ["", "band's width", *(f"{width:.4f}" for width in widths.mean(axis=0))],
        ]
    rows.append(["all", "band covers", *(f"{rate:.1%}" for rate in np.vstack(covered).mean(axis=0))])
    report(f"{logs} logs of each kind, by budget as a share of calling everyone", header, rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40, sys.argv[2:] or list(LIFTS))
