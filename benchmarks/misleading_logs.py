"""Made-up logs on which a verdict can go wrong. In each, an action's effect is the same on every row."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from otree_cli.core.arrays import Array, Floats
from otree_cli.core.seeds import Random

LIFT = {"a": 0.0, "b": -0.04}
"""Where the actions differ, `b` does harm."""


@dataclass(frozen=True)
class Case:
    log: pd.DataFrame
    means: dict[str, float]
    """What always taking each action is worth."""
    options: dict[str, Any] = field(default_factory=lambda: {"propensity": "uniform"})


def people(rows: int, random: Random, names: str = "ab") -> pd.DataFrame:
    return pd.DataFrame(
        {
            "income": random.lognormal(10, 0.5, rows).round(),
            "score": random.normal(size=rows).round(3),
            "age": random.randint(18, 80, rows),
            "region": random.choice(["north", "south", "west"], rows),
            "action": random.choice(list(names), rows),
        }
    )


def paid(log: pd.DataFrame, chance: Floats | float, random: Random, **options: object) -> Case:
    """Rewards of 0 and 1 with no effect of the action. `chance` must average 0.3."""
    log = log.assign(reward=1 * (random.random_sample(len(log)) < chance))
    return Case(log, dict.fromkeys(log.action, 0.3), {"propensity": "uniform"} | options)


def harmed(log: pd.DataFrame, chance: Floats, random: Random, propensity: str | None = "uniform") -> Case:
    case = paid(log, chance + log.action.map(LIFT), random, propensity=propensity)
    return replace(case, means={name: 0.3 + lift for name, lift in LIFT.items()})


def assigned(log: pd.DataFrame, chance_of_b: Floats | float, random: Random) -> pd.DataFrame:
    return log.assign(action=np.where(random.random_sample(len(log)) < chance_of_b, "b", "a"))


def days(rows: int, random: Random) -> tuple[Floats, Array]:
    """How far through a quarter each row is, and its date."""
    day = random.randint(90, size=rows)
    return day / 89, (np.datetime64("2026-01-01") + day).astype(str)


def two_tied_arms(random: Random) -> Case:
    return paid(people(2000, random), 0.3, random)


def five_tied_arms(random: Random) -> Case:
    return paid(people(3000, random, "abcde"), 0.3, random)


def a_named_baseline(random: Random) -> Case:
    return paid(people(2000, random), 0.3, random, baseline="a")


def one_worse_arm(random: Random) -> Case:
    log = people(3000, random)
    return harmed(log, 0.3 + 0.1 * np.tanh(log.score), random)


def a_season(random: Random) -> Case:
    progress, dates = days(3000, random)
    return paid(people(3000, random).assign(date=dates), 0.3 + 0.1 * np.sin(12 * np.pi * progress), random)


def greedy_logging(random: Random) -> Case:
    log = people(3000, random)
    chance = np.where(log.score > 0, 0.9, 0.1)
    log = assigned(log, chance, random)
    log["propensity"] = np.where(log.action == "b", chance, 1 - chance)
    return harmed(log, 0.3 + 0.1 * np.tanh(log.score), random, None)


def repeat_customers(random: Random) -> Case:
    customers = people(500, random).assign(userid=random.permutation(10**5)[:500])
    habits = random.beta(0.6, 1.4, 500)
    visits = random.permutation(np.repeat(np.arange(500), 1 + random.poisson(5, 500)))
    return paid(customers.iloc[visits], habits[visits], random)


def repeat_customers_with_no_id(random: Random) -> Case:
    case = repeat_customers(random)
    return replace(case, log=case.log.drop(columns="userid"))


def randomised_shops(random: Random) -> Case:
    shops = random.randint(60, size=3000)
    levels = random.beta(3, 7, 60)
    log = people(3000, random).assign(
        shop=[f"S{n}" for n in shops], action=random.choice(["a", "b"], 60)[shops]
    )
    return paid(log, levels[shops], random)


def some_rows_copied(random: Random) -> Case:
    case = paid(people(1200, random), 0.3, random)
    return replace(
        case, log=case.log.iloc[random.permutation(np.repeat(np.arange(1200), random.choice([1, 4], 1200)))]
    )


def a_ramp_up(random: Random) -> Case:
    progress, dates = days(5000, random)
    log = assigned(people(5000, random).assign(sent_at=dates), np.where(progress < 0.4, 0.2, 0.6), random)
    return harmed(log, 0.15 + 0.3 * progress, random, "frequency")


def a_ramp_up_estimated(random: Random) -> Case:
    return replace(a_ramp_up(random), options={"propensity": "estimate"})


def a_feature_from_afterwards(random: Random) -> Case:
    log = people(4000, random)
    keenness = random.random_sample(4000)
    return harmed(
        log.assign(complaints=(log.action == "b") * (keenness < 0.15) * 1), 0.1 + 0.4 * keenness, random
    )


def a_split_steered_by_two_columns(random: Random) -> Case:
    log = people(4000, random)
    favoured = (log.score > 0) == (log.age > 48)
    return harmed(assigned(log, np.where(favoured, 0.75, 0.25), random), 0.1 + 0.4 * favoured, random)


def a_segment_never_treated(random: Random) -> Case:
    log = people(3000, random)
    spared = log.region == "west"
    log = assigned(log, 0.5 * ~spared, random).assign(propensity=np.where(spared, 1, 0.5))
    return harmed(log, np.where(spared, 0.1, 0.4), random, None)


def the_chance_of_treatment(random: Random) -> Case:
    log = assigned(people(3000, random), 0.25, random).assign(propensity=0.25)
    return harmed(log, np.full(3000, 0.3), random, None)


def revenue(spread: float, random: Random) -> Case:
    log = people(4000, random).assign(
        reward=(random.random_sample(4000) < 0.1) * random.lognormal(3, spread, 4000)
    )
    return Case(log, dict.fromkeys("ab", 0.1 * math.exp(3 + spread**2 / 2)))


def a_rare_arm(random: Random) -> Case:
    case = paid(people(2000, random), 0.3, random, propensity="frequency")
    case.log.loc[:2, ["action", "reward"]] = "trial", 1
    return replace(case, means=case.means | {"trial": 0.0})


CLEAN = (two_tied_arms, five_tied_arms, a_named_baseline, one_worse_arm, a_season, greedy_logging)
MISLEADING = (
    *(repeat_customers, repeat_customers_with_no_id, randomised_shops, some_rows_copied, a_ramp_up),
    *(
        a_ramp_up_estimated,
        a_feature_from_afterwards,
        a_split_steered_by_two_columns,
        a_segment_never_treated,
    ),
    *(the_chance_of_treatment, a_rare_arm),
)
KINDS: dict[str, Callable[[Random], Case]] = {
    kind.__name__.replace("_", " "): kind for kind in CLEAN + MISLEADING
}
KINDS |= {"skewed revenue": partial(revenue, 1.0), "heavy-tailed revenue": partial(revenue, 1.8)}
