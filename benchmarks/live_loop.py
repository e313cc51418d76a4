"""Whether the live loop learns, and can be looked at every day.

python -m benchmarks.live_loop [earnings | peeking]
"""

import random
import sys
import tempfile
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import otree_cli
from benchmarks.live_service import Client, Service
from benchmarks.shared import report
from otree_cli.core.seeds import Random, stream

ACTIONS = ["mail", "call", "gift"]
GOOD = 0.7
POOR = 0.2
EPSILON = 0.1
ROUNDS_PLAYED = 5000
SEEDS = 10
LOGS = 200
LOOKS = 50
_MOST_ROUNDS_LATE = 100


def visitor(draws: Random, noise: bool) -> tuple[dict[str, Any], dict[str, float]]:
    """A context, and each action's chance of a reward. Unless all is `noise`, each segment has its best."""
    segment = draws.randint(len(ACTIONS))
    context = {
        "segment": "abc"[segment],
        "age": int(draws.randint(18, 80)),
        "score": round(draws.normal(), 2),
    }
    chances = {name: GOOD if number == segment else POOR for number, name in enumerate(ACTIONS)}
    return context, dict.fromkeys(ACTIONS, (GOOD + POOR) / 2) if noise else chances


def play(client: Client, rounds: int, seed: int, noise: bool) -> list[float]:
    """Each round's expected reward. A reward comes up to 100 rounds late, and a zero never does."""
    draws = stream("live loop", seed)
    actions = [{"id": name, "features": [{"channel": name}]} for name in ACTIONS]
    due: dict[int, list[str]] = {}
    earned = []
    for number in range(rounds + _MOST_ROUNDS_LATE):
        if number < rounds:
            context, chances = visitor(draws, noise)
            answer = client.post("/rank", {"contextFeatures": [context], "actions": actions})
            earned.append(chances[answer["rewardActionId"]])
            if draws.random_sample() < earned[-1]:
                due.setdefault(number + draws.randint(_MOST_ROUNDS_LATE), []).append(answer["eventId"])
        for event_id in due.pop(number, ()):
            client.post(f"/events/{event_id}/reward", {"value": 1})
    return earned


def earnings(folder: Path) -> None:
    allowed = (1 - EPSILON) * GOOD + EPSILON * (GOOD + 2 * POOR) / 3
    rows = []
    for algo, noise in [("auto", False), ("shortlist", False), ("linucb", False), ("auto", True)]:
        shares = []
        verdicts = []
        for seed in range(SEEDS):
            database = folder / f"{algo}-{noise}-{seed}.db"
            with Service.on(database, f"--algo {algo} --epsilon {EPSILON} --reward-wait 0.5") as service:
                shares.append(np.mean(play(service.client, ROUNDS_PLAYED, seed, noise)[4000:]) / allowed)
                service.client.settle()
                verdicts.append(otree_cli.fit(database)[1].verdict)
        earned = ["", ""] if noise else [f"{np.mean(shares):.1%}", f"{min(shares):.1%}"]
        counts = ", ".join(f"{verdicts.count(name)} {name}" for name in sorted(set(verdicts)))
        rows.append([f"{algo}{', on noise' if noise else ''}", *earned, counts])
    title = f"The share of what epsilon allows that is earned in rounds 4,000 to 5,000, over {SEEDS} runs"
    report(title, ["", "mean", "least", "fit on the database"], rows)


def live_log(seed: int, rows: int) -> pd.DataFrame:
    """Of a policy that learns as it goes, 50 rounds behind, in a world where no action is better."""
    random.seed(seed)
    draws = stream("peeking", seed)
    policy = otree_cli.new_policy(actions=ACTIONS, epsilon=EPSILON)
    waiting: deque[tuple[Any, ...]] = deque()
    records = []
    for _ in range(rows):
        context, chances = visitor(draws, noise=True)
        action, propensity = policy.decide(context)
        reward = int(draws.random_sample() < chances[str(action)])
        plan = ACTIONS["abc".index(context["segment"])]
        records.append(
            {
                "segment": context["segment"],
                "plan": plan,
                "action": action,
                "reward": reward,
                "propensity": propensity,
            }
        )
        waiting.append((context, action, reward, propensity))
        if len(waiting) > 50:
            policy.learn(*waiting.popleft())
    return pd.DataFrame(records)


def ever_shows_a_gain(seed: int) -> list[bool]:
    """For a plan by segment, and for the live policy itself: with plain intervals, and sequential ones."""
    log = live_log(seed, ROUNDS_PLAYED)
    looks = [log[:rows] for rows in np.linspace(0, len(log), LOOKS + 1, dtype=int)[1:]]
    scored: list[dict[str, Any]] = [{"decisions": "plan"}, {"probability": "propensity", "drop": "plan"}]
    return [
        any(
            otree_cli.evaluate(None, look, baseline="mail", sequential=sequential, **own).verdict == "gain"
            for look in looks
            if (look.action == "mail").any()
        )
        for own in scored
        for sequential in (False, True)
    ]


def peeking(folder: Path) -> None:
    shares = np.mean(Parallel(-1)(delayed(ever_shows_a_gain)(seed) for seed in range(LOGS)), axis=0)
    cells = [f"{share:.1%}" for share in shares]
    title = f"Of {LOGS} live logs with no gain, the share on which any of {LOOKS} looks shows one"
    rows = [["a plan by segment", *cells[:2]], ["the live policy itself", *cells[2:]]]
    report(title, ["against one stated action", "plain", "sequential"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (earnings, peeking)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
