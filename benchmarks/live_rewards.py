"""What the service earns with slots and with late rewards, and whether its control shows a gain.

python -m benchmarks.live_rewards [slots | late | control]

The service runs in this process, with no HTTP. Its own draws have no seed.
"""

import asyncio
import contextlib
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import linear_sum_assignment

import otree_cli
from benchmarks.shared import report
from otree_cli.core.arrays import Floats
from otree_cli.core.seeds import stream
from otree_cli.service.live_loop import LiveLoop
from otree_cli.service.policies import start_from_nothing
from otree_cli.service.writer import serving

BATCH = 50
"""So many events are ranked before any of them is learned."""
SEGMENTS = 3
SEEDS = 20
RUNS = 100
LOOKS = 50


class Driver:
    def __init__(self, loop: LiveLoop, runner: asyncio.Runner) -> None:
        self.loop = loop
        self._runner = runner

    def rank(self, segments: Sequence[int], actions: int, slots: int = 0) -> list[Any]:
        """Actions and slots are named by their numbers."""
        body: dict[str, Any] = {"actions": [{"id": str(number)} for number in range(actions)]}
        if slots:
            body["slots"] = [{"id": str(slot), "baselineAction": str(slot)} for slot in range(slots)]
        bodies = (body | {"contextFeatures": [{"segment": f"s{segment}"}]} for segment in segments)
        calls = [self.loop.rank(json.dumps(body).encode(), slots=bool(slots)) for body in bodies]
        return list(map(json.loads, self._all(calls)))

    def reward(self, rewards: Sequence[tuple[str, dict[str, Any]]]) -> None:
        send = self.loop.reward
        self._all([send(key, json.dumps(body).encode(), slots="reward" in body) for key, body in rewards])

    def learn(self) -> None:
        while self.loop.learn_due():
            pass

    def _all(self, calls: list[Any]) -> list[Any]:
        async def gather() -> list[Any]:
            return list(await asyncio.gather(*calls))

        return self._runner.run(gather())


@contextlib.contextmanager
def new_service(algo: str = "auto", database: Path | None = None, **options: object) -> Iterator[Driver]:
    start = start_from_nothing(algo)
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(
            database or Path(folder) / "live.db", start, {"reward_wait": 0, **options}, False, print
        ) as opened,
        asyncio.Runner() as runner,
    ):
        yield Driver(LiveLoop(*opened, print), runner)


def page_shares(seed: int, best_rate: float, events: int = 5000) -> tuple[float, float, float]:
    """Shares of the best page: in the last 1,000 events, in all, and at random. Lower slots are seen less."""
    draws = stream("slots", seed)
    rates = draws.uniform(0, best_rate, (SEGMENTS, 1, 10)) * np.array([1, 0.7, 0.5])[:, None]
    best = np.array([table[linear_sum_assignment(table, maximize=True)].sum() for table in rates])
    earned = []
    with new_service() as service:
        for _ in range(events // BATCH):
            segments = draws.randint(SEGMENTS, size=BATCH)
            rewards = []
            for segment, answer in zip(segments, service.rank(segments.tolist(), 10, 3), strict=True):
                chances = rates[segment, range(3), [int(slot["rewardActionId"]) for slot in answer["slots"]]]
                earned.append((chances.sum(), best[segment]))
                clicks = np.flatnonzero(draws.random_sample(3) < chances)
                rewards.append(
                    (answer["eventId"], {"reward": [{"slotId": str(n), "value": 1} for n in clicks]})
                )
            service.reward(rewards)
            service.learn()
    last, whole = (np.divide(*np.sum(part, axis=0)) for part in (earned[-1000:], earned))
    return last, whole, rates.mean(axis=2).sum() / best.sum()


def slots() -> None:
    rows = []
    for best_rate in (0.8, 0.3):
        shares = np.array(Parallel(-1)(delayed(page_shares)(seed, best_rate) for seed in range(SEEDS)))
        figures = (shares[:, 0].mean(), shares[:, 0].min(), *shares[:, 1:].mean(axis=0))
        rows.append([f"click rates up to {best_rate}", *(f"{share:.1%}" for share in figures)])
    header = ["", "events 4,000 to 5,000", "least", "all events", "random pages"]
    report(f"Three slots and ten actions: the share of the best page, over {SEEDS} runs", header, rows)


def play(service: Driver, rates: Floats, seed: int, events: int, lag: int | None = None) -> Iterator[float]:
    """Each batch's expected reward. With a `lag`, rewards come so many batches after their waits ended."""
    draws = stream("play", seed)
    owed = []
    for _ in range(events // BATCH):
        segments = draws.randint(SEGMENTS, size=BATCH)
        answers = service.rank(segments.tolist(), rates.shape[1])
        chances = rates[segments, [int(answer["rewardActionId"]) for answer in answers]]
        clicks = np.flatnonzero(draws.random_sample(BATCH) < chances)
        owed.append([(answers[place]["eventId"], {"value": 1}) for place in clicks])
        if lag is not None:
            service.learn()
        if len(owed) > (lag or 0):
            service.reward(owed.pop(0))
        service.learn()
        yield float(chances.mean())


def final_share(algo: str, seed: int, lag: int | None) -> float:
    rates = stream("late", seed).uniform(0, 0.4, (SEGMENTS, 5))
    with new_service(algo) as service:
        return float(np.mean(list(play(service, rates, seed, 5000, lag))[-20:]) / rates.max(axis=1).mean())


def late() -> None:
    rows = []
    for algo in ("thompson", "bilinear", "linucb"):
        means = [
            np.mean(Parallel(-1)(delayed(final_share)(algo, seed, lag) for seed in range(SEEDS)))
            for lag in (None, 0, 4)
        ]
        rows.append([algo, *(f"{mean:.1%}" for mean in means)])
    header = ["", "none late", "all just late", "all 200 events late"]
    report(f"The share of the best policy's reward in events 4,000 to 5,000, over {SEEDS} runs", header, rows)


def looks(rates: Floats, seed: int) -> tuple[bool, bool, float]:
    """Whether any look shows a gain, whether the last does, and the policy's reward over the control's."""
    verdicts = []
    earned = []
    with new_service(control="first") as service:
        for batch, mean in enumerate(play(service, rates, seed, 10_000), 1):
            earned.append(mean)
            if batch % (10_000 // BATCH // LOOKS) == 0:
                verdicts.append(otree_cli.evaluate(None, service.loop.store.path).verdict)
    return "gain" in verdicts, verdicts[-1] == "gain", (np.mean(earned) / rates[:, 0].mean() - 0.1) / 0.9


def control() -> None:
    same = np.full((SEGMENTS, 4), 0.05)
    worlds = {
        "the other actions pay 10%": same * [1, 2, 2, 2],
        "in each segment one other action pays 11%": same + 0.06 * np.eye(SEGMENTS, 4, 1),
        "all pay 5%": same,
        "all pay 0.5%": same / 10,
    }
    rows = []
    for name, rates in worlds.items():
        ever, last, ratio = np.mean(Parallel(-1)(delayed(looks)(rates, seed) for seed in range(RUNS)), axis=0)
        rows.append([name, f"{ratio:.2f}", f"{ever:.0%}", f"{last:.0%}"])
    header = ["", "earned, over the control", f"a gain at any of {LOOKS} looks", "at the last"]
    report(f"A control of 10%, over {RUNS} runs of 10,000 events", header, rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["slots", "late", "control"]:
        {"slots": slots, "late": late, "control": control}[part]()
