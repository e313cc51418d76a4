"""Made-up logs as warehouses export them and bandits write them, each fault with a sound twin beside it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.misleading_logs import Case, assigned, paid, people
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.seeds import Random

START = pd.Timestamp("2026-01-05")
MEANS = {"a": 0.3, "b": 0.36}


def minutes(counts: Ints) -> pd.DatetimeIndex:
    return START + pd.to_timedelta(counts, "min")


def users(count: int, random: Random, names: str = "ab") -> pd.DataFrame:
    return people(count, random, names).assign(user_id=100_000 + random.permutation(count))


def lifted(log: pd.DataFrame, random: Random, level: Floats | float = 0.0, **options: object) -> Case:
    """Rewards of 0 and 1 with the `MEANS`. The `level` must average 0."""
    return replace(paid(log, log.action.map(MEANS) + level, random, **options), means=MEANS)


def amounts(spell: Callable[[float], str], scale: float, random: Random) -> Case:
    """A file with semicolons, whose amounts lie on both sides of a thousand times `scale`."""
    log = people(2000, random).drop(columns="score")
    reward = random.randint(500, 1300, 2000) + 60 * (log.action == "b").to_numpy()
    text = log.assign(reward=list(map(spell, reward * scale))).to_csv(sep=";", index=False)
    return Case(log, {"a": 899.5 * scale, "b": 959.5 * scale}, text=text)


def a_ramp_up_logged(random: Random) -> Case:
    """An even split, and then 98 to 2, while the rewards rise."""
    progress = np.arange(5000) / 4999
    chance = np.where(progress < 0.15, 0.5, 0.98)
    log = assigned(people(5000, random).assign(time=minutes(7 * np.arange(5000))), chance, random)
    log["propensity"] = np.where(log.action == "b", chance, 1 - chance)
    log["reward"] = random.normal(3 + progress + 0.3 * (log.action == "b"))
    return Case(log, {"a": 3.5, "b": 3.8}, {})


def a_stream_sorted_by_reward(random: Random) -> Case:
    case = lifted(people(3000, random), random, algo="shortlist", settings={})
    return replace(case, log=case.log.sort_values("reward", ascending=False, kind="stable"))


def a_stream_whose_rewards_rise(random: Random) -> Case:
    return lifted(people(3000, random), random, np.linspace(-0.25, 0.25, 3000), algo="shortlist", settings={})


def purchases(early: float, random: Random) -> Case:
    """Users joined with their purchases, of which `early` a user came before the assignment."""
    table = users(2500, random).assign(assigned_at=minutes(random.randint(20_000, size=2500)))
    table["signed_up"] = minutes(-random.randint(1, 10**6, 2500))
    habit = random.gamma(2, 0.5, 2500)
    events = []
    for sign, rate in ((-1, early * habit), (1, habit * np.where(table.action == "b", 1.15, 1))):
        rows = table.loc[table.index.repeat(random.poisson(rate)), ["user_id", "assigned_at"]]
        delays = pd.to_timedelta(sign * random.randint(2, 15_000, len(rows)), "min")
        events.append(rows.assign(bought_at=rows.pop("assigned_at") + delays, reward=20.0))
    options = {"propensity": "uniform", "per_unit": "sum", "blank_reward": 0}
    return Case(table.merge(pd.concat(events), how="left"), {"a": 20, "b": 23}, options)


def users_in_both_arms(share: float, random: Random) -> Case:
    case = lifted(users(4000, random), random)
    again = case.log.sample(frac=share, random_state=random)
    again["action"] = np.where(again.action == "a", "b", "a")
    return replace(case, log=pd.concat([case.log, again]).sample(frac=1, random_state=random))


def users_who_change_arms(random: Random) -> Case:
    """Each user has several rows, and a tenth of the users got another draw on a second device."""
    table = users(1000, random)
    log = table.loc[table.index.repeat(2 + random.poisson(2, 1000))].reset_index(drop=True)
    moved = (log.user_id % 5 == 0) & (random.random_sample(len(log)) < 0.5)
    redrawn = random.choice(["a", "b"], 1000)[log.user_id - 100_000]
    log = log.assign(device=np.where(moved, "phone", "web"), action=np.where(moved, redrawn, log.action))
    return lifted(log, random)


def fresh_draws(rows_a_visit: float, random: Random) -> Case:
    """Users with habits come back, and each visit has its own draw."""
    visitors = np.repeat(np.arange(700), 1 + random.poisson(2, 700))
    visits = users(700, random).iloc[visitors].assign(action=random.choice(["a", "b"], len(visitors)))
    visits = visits.assign(session_id=10**6 + np.arange(len(visits)), habit=random.beta(2, 2, 700)[visitors])
    log = visits.iloc[np.repeat(np.arange(len(visits)), 1 + random.poisson(rows_a_visit - 1, len(visits)))]
    return lifted(log.drop(columns="habit"), random, 0.5 * (log.habit.to_numpy() - 0.5))


def a_cross_over(random: Random) -> Case:
    table = users(1500, random).assign(period=1)
    second = table.assign(period=2, action=np.where(table.action == "a", "b", "a"))
    return lifted(pd.concat([table, second]), random, np.tile(0.4 * (random.beta(2, 2, 1500) - 0.5), 2))


def two_experiments(random: Random) -> Case:
    """Each has its own outcome, and only the first has an effect."""
    table = users(2000, random)
    case = lifted(table.assign(experiment_id="checkout"), random)
    other = paid(table.assign(experiment_id="search", action=random.permutation(table.action)), 0.3, random)
    return replace(case, log=pd.concat([case.log, other.log]))


def a_dropped_flag(random: Random) -> Case:
    log = people(1000, random)
    log["opened"] = np.where(log.action == "b", random.randint(2, size=1000), np.nan)
    return lifted(log, random, drop=["opened"])


def a_third_arm(start: float, end: float, random: Random) -> Case:
    """`c` is the best, and ran for only a part of the log, whose rewards rise. It has its propensities."""
    progress = np.arange(4500) / 4499
    arms = np.where((start <= progress) & (progress <= end), 3, 2)
    log = people(4500, random).assign(time=minutes(9 * np.arange(4500)), propensity=1 / arms)
    log["action"] = np.array(["control", "b", "c"])[(random.random_sample(4500) * arms).astype(int)]
    means = {"control": 0.25, "b": 0.33, "c": 0.41}
    case = paid(log, log.action.map(means) + 0.3 * (progress - 0.5), random, propensity=None)
    return replace(case, means=means, retired=["c"] if end < 1 else [])


def a_swapped_arm(random: Random) -> Case:
    """`c` takes the place of `b` halfway, so no propensity changes."""
    late = np.arange(4000) >= 2000
    log = people(4000, random).assign(time=minutes(9 * np.arange(4000)), propensity=0.5)
    log["action"] = np.where(log.action == "a", "control", np.where(late, "c", "b"))
    means = {"control": 0.25, "b": 0.33, "c": 0.33}
    return replace(
        paid(log, log.action.map(means) + 0.2 * (late - 0.5), random, propensity=None), means=means
    )


def a_retired_arm_estimated(random: Random) -> Case:
    """No column is known to be the time."""
    case = a_third_arm(0, 2 / 3, random)
    log = case.log.assign(cohort=np.arange(4500) // 15).drop(columns=["time", "propensity"])
    return replace(case, log=log.sample(frac=1, random_state=random), options={"propensity": "estimate"})


def going_on(later: str, random: Random) -> Case:
    """A policy has learned that `c` is the best, and goes on with a log of the `later` actions."""
    means = {"a": 0.25, "b": 0.3, "c": 0.45}
    earlier, log = (people(2000, random, names) for names in ("abc", later))
    earlier, log = (paid(rows, rows.action.map(means), random).log for rows in (earlier, log))
    return Case(log, means, earlier=earlier)


def thompson(rates: list[float], trend: float, random: Random, days: int = 30, visitors: int = 600) -> Case:
    """Beta Thompson sampling, which learns each night. The rewards rise by `trend` from start to end."""
    names = np.array(["control", *"bcde"][: len(rates)])
    wins, losses = np.ones((2, len(rates)))
    rows = []
    for level in np.linspace(-trend / 2, trend / 2, days):
        best = random.beta(wins, losses, (4000, len(rates))).argmax(axis=1)
        chances = np.bincount(best, minlength=len(rates)) / 4000
        arms = random.choice(len(rates), visitors, p=chances)
        rewards = 1 * (random.random_sample(visitors) < np.array(rates)[arms] + level)
        wins += np.bincount(arms, rewards, len(rates))
        losses += np.bincount(arms, 1 - rewards, len(rates))
        rows.append(pd.DataFrame({"action": names[arms], "propensity": chances[arms], "reward": rewards}))
    log = pd.concat(rows, ignore_index=True)
    return Case(log.assign(time=minutes(log.index)), dict(zip(names.tolist(), rates, strict=True)), {})


def thompson_by_region(random: Random) -> Case:
    """Each region has a bandit of its own."""
    regions = [thompson([0.3] * 3, 0.1, random, days=40, visitors=50) for _ in range(4)]
    log = pd.concat(case.log.assign(region=name) for name, case in zip("NESW", regions, strict=True))
    return replace(regions[0], log=log.sort_values("time", kind="stable"))


def thompson_with_no_time(random: Random) -> Case:
    """It learns every 50 rows, and only the order of the file shows the time."""
    case = thompson([0.3] * 3, 0.2, random, days=100, visitors=50)
    return replace(case, log=case.log.drop(columns="time"))


FAULTY: dict[str, Callable[[Random], Case]] = {
    "thousands with a point": partial(amounts, lambda amount: f"{amount:,.0f}".replace(",", "."), 1),
    "a stream sorted by reward": a_stream_sorted_by_reward,
    "purchases from before the test": partial(purchases, 2),
    "users in both arms": partial(users_in_both_arms, 0.2),
    "users who change arms": users_who_change_arms,
    "two experiments": two_experiments,
    "going on without an action": partial(going_on, "ab"),
}
"""These should get no verdict, unless it is right."""
SOUND: dict[str, Callable[[Random], Case]] = {
    "three decimals": partial(amounts, lambda amount: f"{amount:.3f}", 0.001),
    "a stream whose rewards rise": a_stream_whose_rewards_rise,
    "a sign-up before the test": partial(purchases, 0),
    "a few users in both arms": partial(users_in_both_arms, 0.005),
    "a fresh draw on every row": partial(fresh_draws, 1),
    "a fresh draw on every visit": partial(fresh_draws, 2),
    "a cross-over trial": a_cross_over,
    "going on with every action": partial(going_on, "abc"),
    "a dropped flag": a_dropped_flag,
    "a ramp up, logged": a_ramp_up_logged,
    "a retired arm": partial(a_third_arm, 0, 2 / 3),
    "a retired arm, estimated": a_retired_arm_estimated,
    "a late arm": partial(a_third_arm, 1 / 2, 1),
    "a swapped arm": a_swapped_arm,
    "Thompson with a winner": partial(thompson, [0.1, 0.11, 0.14], 0),
    "Thompson, tied and rising": partial(thompson, [0.12] * 3, 0.1),
    "Thompson, tied and falling": partial(thompson, [0.12] * 3, -0.1),
    "Thompson, tied in each region": thompson_by_region,
    "Thompson, tied with no time": thompson_with_no_time,
}
"""These should get a verdict."""
