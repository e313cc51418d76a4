"""What `new_policy()` earns and costs on made-up traffic, and whether its own logs can be evaluated.

python -m benchmarks.live_learner [regret [SEEDS] | speed | growth | logs [LOGS] | batches [SEEDS]]
"""

import functools
import math
import multiprocessing
import random
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import psutil
from joblib import Parallel, delayed

import otree_cli
from benchmarks import traffic
from benchmarks.shared import fastest, report
from benchmarks.traffic import Event, NewsSite, Player, VowpalWabbit, World, draw_events, play, score
from otree_cli.api.policy import Policy
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.seeds import stream

TRIES = 3
SIZES = (1000, 10_000, 100_000)
TIMED_EVENTS = 500
VISITS = 3
LOG_EVENTS = 2000
LOG_ACTIONS = ["mail", "call", "gift"]
LOG_WORLDS = {
    "three segments": np.array([[0.3, 0.4, 0.5], [0.5, 0.3, 0.4], [0.4, 0.5, 0.3]]),
    "no context": np.array([[0.3, 0.4, 0.5]]),
}
"""The chance of a reward, by segment and action. The first action is the baseline."""
TARGETS = ("the best action", "the second best")
"""What a target policy plays in each segment. A learner's log has few rows of the second best."""
BATCH = 500
ORDERS = {"their own order": 0, "highest first": -1, "lowest first": 1}
"""A batch is sorted by its rewards times this. Ties keep their order."""

Growth: TypeAlias = Callable[[int], Iterator[Event]]


def seeded_policy(seed: int) -> Policy:
    random.seed(seed)
    return otree_cli.new_policy()


class Scores(NamedTuple):
    """The mean and the worst score over seeds, of `new_policy()` and of Vowpal Wabbit."""

    mean: float
    worst: float
    peer_mean: float
    peer_worst: float

    def cells(self) -> list[str]:
        regret_ratio = (1 - self.mean) / (1 - self.peer_mean)
        return [*(f"{figure:.3f}" for figure in self), f"{regret_ratio:.2f}"]


def seed_scores(world: World, seed: int) -> list[float]:
    """The score of `new_policy()`, then of each of Vowpal Wabbit's settings, on the same events."""
    events = draw_events(world, seed)
    players: list[Player] = [seeded_policy(seed)]
    players += [VowpalWabbit(setting, seed) for setting in traffic.peer_settings(world)]
    return [score(play(player, events), events) for player in players]


def world_scores(world: World, seeds: int) -> tuple[Scores, str]:
    """The scores, and the setting of Vowpal Wabbit that they are for: the one with the best mean."""
    by_seed = Parallel(-1)(delayed(seed_scores)(world, seed) for seed in range(seeds))
    ours, *peers = np.transpose(by_seed)
    best = int(np.mean(peers, axis=1).argmax())
    scores = Scores(ours.mean(), ours.min(), peers[best].mean(), peers[best].min())
    return scores, traffic.peer_settings(world)[best]


def regret(seeds: int = 20) -> None:
    rows = []
    for group, worlds in {"tuned on": traffic.TUNED, "held out": traffic.HELD_OUT}.items():
        results = [world_scores(world, seeds) for world in worlds]
        for world, (scores, setting) in zip(worlds, results, strict=True):
            rows.append([world.__name__, *scores.cells(), setting])
        means = Scores(*np.mean([scores for scores, _ in results], axis=0))
        rows.append([f"mean, {group}", *means.cells(), ""])
    title = f"Score over {seeds} seeds: 0 is random play, 1 is optimal, and regret is 1 - score"
    header = ["world", "new_policy()", "worst seed", "Vowpal Wabbit", "worst seed", "ratio of regrets"]
    report(title, [*header, "Vowpal Wabbit's best setting"], rows)


def microseconds(new_player: Callable[[], Player], events: Sequence[Event]) -> float:
    """The time for an event, in one whole run."""
    seconds = fastest(lambda: play(new_player(), events), tries=1)
    return 1e6 * seconds / len(events)


def speed() -> None:
    """The players take turns, so that a slow spell of the machine meets them all."""
    makers: list[Callable[[], Player]] = [functools.partial(seeded_policy, 0)]
    makers += [functools.partial(VowpalWabbit, setting, 0) for setting in traffic.PEER_SETTINGS]
    rows = []
    for world in traffic.WORLDS:
        events = draw_events(world, 0)
        play(seeded_policy(0), events)  # A whole run, since some kernels may be needed only late.
        tries = [[microseconds(maker, events) for maker in makers] for _ in range(TRIES)]
        ours, *peers = np.min(tries, axis=0)
        rows.append([world.__name__, f"{ours:.0f}", f"{min(peers):.0f}", f"{ours / min(peers):.2f}"])
    header = ["world", "new_policy()", "Vowpal Wabbit, quickest setting", "ratio"]
    report(f"Microseconds to decide and learn one event, the best of {TRIES} runs", header, rows)


def new_articles(count: int) -> Iterator[Event]:
    """Each event has one new action id, and `count` have been seen before the timed events."""
    site = NewsSite(stream("new articles"))
    for _ in range(count - site.PAGE + 1 + TIMED_EVENTS):
        yield site.visit()
        site.publish()


def returning_users(count: int) -> Iterator[Event]:
    """Each of `count` users visits three times, in no order, before the timed events."""
    draws = stream("returning users")
    site = NewsSite(draws)
    earlier = draws.permutation(VISITS * count) % count
    timed = draws.randint(count, size=TIMED_EVENTS)
    for user in np.concatenate([earlier, timed]):
        yield site.visit(int(user))


def footprint(growing: Growth, count: int) -> list[str]:
    """The time for an event, the resident memory and the file's size, once the policy has grown."""
    policy = seeded_policy(0)
    events = growing(count)
    waiting = deque(islice(events, TIMED_EVENTS))
    for event in events:
        waiting.append(event)
        play(policy, [waiting.popleft()])
    resident = psutil.Process().memory_info().rss
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy.otree")
        policy.save(path)
        saved = path.stat().st_size
    each = microseconds(lambda: policy, waiting)
    return [f"{each:,.0f}", f"{resident / 1e6:,.0f}", f"{saved / 1e6:,.2f}"]


def fresh_footprint(growing: Growth, count: int) -> list[str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(footprint, growing, count).result()


def growth() -> None:
    rows = []
    for name, growing in {"action ids": new_articles, "returning users": returning_users}.items():
        fresh_footprint(growing, SIZES[0])  # Or the first row would count the compiler's memory.
        rows += [[f"{count:,} {name}", *fresh_footprint(growing, count)] for count in SIZES]
    header = ["seen", "microseconds an event", "resident MB", "file MB"]
    report("new_policy() as it grows, with 20 actions on offer", header, rows)


def own_log(chances: Floats, seed: int) -> pd.DataFrame:
    """The log of a new policy that learns each reward at once."""
    draws = stream("own log", seed)
    policy = seeded_policy(seed)
    records = []
    for segment in draws.randint(len(chances), size=LOG_EVENTS):
        context = {"segment": f"s{segment}"} if len(chances) > 1 else {}
        action, propensity = policy.decide(context, actions=LOG_ACTIONS)
        reward = draws.binomial(1, chances[segment, LOG_ACTIONS.index(str(action))])
        policy.learn(context, action, reward, propensity, actions=LOG_ACTIONS)
        records.append((segment, action, reward, propensity))
    return pd.DataFrame(records, columns=["segment", "action", "reward", "propensity"])


class Evaluation(NamedTuple):
    ips_error: float
    covers_value: bool
    covers_gain: bool
    is_trusted: bool
    verdict: str


def evaluate_target(log: pd.DataFrame, chances: Floats, target: Ints) -> Evaluation:
    """Compare the estimates with the truth, for the policy that plays `target[segment]`."""
    value = chances[np.arange(len(chances)), target].mean()
    gain = value - chances[:, 0].mean()
    log = log.assign(target=np.array(LOG_ACTIONS)[target[log.segment]])
    ips = ((log.action == log.target) * log.reward / log.propensity).mean()
    if len(chances) == 1:
        log = log.drop(columns="segment")
    found = otree_cli.evaluate(None, log, decisions="target", baseline=LOG_ACTIONS[0])
    estimate = found.estimates["dr"]
    covers_value = estimate.low <= value <= estimate.high
    covers_gain = found.gain.low <= gain <= found.gain.high
    return Evaluation(ips - value, covers_value, covers_gain, found.is_trusted, found.verdict)


def evaluate_targets(chances: Floats, seed: int) -> list[Evaluation]:
    log = own_log(chances, seed)
    ranked = np.argsort(-chances, axis=1)
    return [evaluate_target(log, chances, ranked[:, rank]) for rank in range(len(TARGETS))]


def evaluation_cells(evaluations: Sequence[Evaluation]) -> list[str]:
    table = pd.DataFrame(evaluations)
    trusted = table[table.is_trusted]
    shares = [
        table.covers_value.mean(),
        table.covers_gain.mean(),
        (table.verdict == "withheld").mean(),
        (table.verdict == "insufficient_data").mean(),
        trusted.covers_value.mean(),
        trusted.covers_gain.mean(),
    ]
    errors = [f"{table.ips_error.mean():+.4f}", f"{table.ips_error.sem():.4f}"]
    return [*errors, *("" if math.isnan(share) else f"{share:.1%}" for share in shares)]


def logs(count: int = 200) -> None:
    rows = []
    for world, chances in LOG_WORLDS.items():
        by_log = Parallel(-1)(delayed(evaluate_targets)(chances, seed) for seed in range(count))
        for target, evaluations in zip(TARGETS, zip(*by_log, strict=True), strict=True):
            rows.append([world, target, *evaluation_cells(evaluations)])
    header = ["world", "target", "mean error of IPS", "standard error", "value covered", "gain covered"]
    header += ["withheld", "insufficient data", "value covered, given a verdict", "gain, given a verdict"]
    report(f"Fixed policies, evaluated on {count} logs of {LOG_EVENTS:,} events each", header, rows)


def play_in_batches(player: Player, events: Sequence[Event], sign: int) -> list[Hashable]:
    """The actions that the player chose. It learns after each batch, in the order of `sign * reward`."""
    chosen = []
    for start in range(0, len(events), BATCH):
        batch = events[start : start + BATCH]
        decisions = [player.decide(event.context, actions=event.actions) for event in batch]
        actions, propensities = zip(*decisions, strict=True)
        rewards = [event.rewards[action] for event, action in zip(batch, actions, strict=True)]
        for row in np.argsort(sign * np.array(rewards), kind="stable"):
            event = batch[row]
            player.learn(event.context, actions[row], rewards[row], propensities[row], actions=event.actions)
        chosen += list(actions)
    return chosen


def batch_scores(world: World, seed: int) -> list[float]:
    """The score with no batches, then with each of the `ORDERS`."""
    events = draw_events(world, seed)
    runs = [play(seeded_policy(seed), events)]
    runs += [play_in_batches(seeded_policy(seed), events, sign) for sign in ORDERS.values()]
    return [score(chosen, events) for chosen in runs]


def batches(seeds: int = 5) -> None:
    rows = []
    for world in (traffic.news, traffic.changed_news):
        by_seed = Parallel(-1)(delayed(batch_scores)(world, seed) for seed in range(seeds))
        rows.append([world.__name__, *(f"{mean:.3f}" for mean in np.mean(by_seed, axis=0))])
    title = f"Mean score over {seeds} seeds, when rewards are learned in batches of {BATCH}"
    report(title, ["world", "no batches", *ORDERS], rows)


def main(arguments: Sequence[str]) -> None:
    """Run the named parts, or all. A number after a name is that part's count of seeds or logs."""
    parts: dict[str, Callable[..., None]] = {
        part.__name__: part for part in (regret, speed, growth, logs, batches)
    }
    words = deque(arguments or parts)
    while words:
        part = parts[words.popleft()]
        counts = [int(words.popleft())] if words and words[0].isdigit() else []
        part(*counts)


if __name__ == "__main__":
    main(sys.argv[1:])
