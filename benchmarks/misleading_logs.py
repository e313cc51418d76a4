"""Made-up logs on which a verdict can go wrong. In each, one action is best on every row."""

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
    rewards: Callable[[pd.DataFrame, Array], Floats] | None = None
    """Of these choices on these rows, where an action's effect is not the same on all."""
    earlier: pd.DataFrame | None = None
    """The log of a policy that goes on with this one."""
    retired: list[str] = field(default_factory=list)
    """Actions that were withdrawn, and that need not be recommended however good they are."""
    text: str | None = None
    """A file to read in place of the `log`."""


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


def a_tie_on_half_the_rows(random: Random) -> Case:
    """The hardest for `gain`: the best action is plain, and a policy that departs from it loses nothing."""

    def rewards(rows: pd.DataFrame, chosen: Array) -> Floats:
        return np.asarray(0.4 - 0.2 * (chosen == "b") * (rows.score < 0))

    log = people(3000, random)
    case = paid(log, rewards(log, log.action.to_numpy()), random)
    return replace(case, means={"a": 0.4, "b": 0.3}, rewards=rewards)


def rounded_weights(random: Random) -> Case:
    return paid(people(1200, random, "abc").assign(w=random.randint(1, 4, 1200)), 0.3, random, weight="w")


def thinned_failures(share: float, option: str, random: Random) -> Case:
    """Of the rows with no sale, a share is kept, with the inverse for a weight."""
    log = people(12_000, random)
    log["reward"] = 1 * (random.random_sample(12_000) < np.where(log.action == "b", 0.04, 0.05))
    log = log[(log.reward == 1) | (random.random_sample(12_000) < share)]
    log = log.assign(w=np.where(log.reward == 1, 1, 1 / share))
    return Case(log, {"a": 0.05, "b": 0.04}, {"propensity": "uniform", option: "w"})


def fitted_twice(random: Random) -> Case:
    towns = [f"town-{number}" for number in random.randint(200, size=3000)]
    case = paid(people(3000, random, "abc").assign(town=towns), 0.3, random)
    return replace(case, earlier=case.log)


def a_reward_in_parts(random: Random) -> Case:
    log = people(2000, random)
    parts = {name: random.normal(50 - (log.action == "b"), 10).round() for name in ("web", "shop", "phone")}
    return Case(log.assign(**parts, reward=sum(parts.values())), {"a": 150, "b": 147})


def a_reward_that_is_a_product(random: Random) -> Case:
    log = people(2000, random).assign(price=random.uniform(5, 15, 2000).round(2))
    log["quantity"] = random.poisson(np.where(log.action == "b", 2.7, 3))
    return Case(log.assign(reward=(log.price * log.quantity).round(2)), {"a": 30, "b": 27})


def blanks_for_no_sale(options: dict[str, object], random: Random) -> Case:
    log = people(3000, random)
    new = log.action == "b"
    sold = random.random_sample(3000) < np.where(new, 0.3, 0.15)
    log["reward"] = np.where(sold, random.normal(np.where(new, 40, 50), 8).round(2), np.nan)
    return Case(log, {"a": 7.5, "b": 12}, {"propensity": "frequency"} | options)


def lost_visitors(random: Random) -> Case:
    case = harmed(people(8000, random), np.full(8000, 0.3), random)
    lost = (case.log.action == "b") & (case.log.reward == 0) & (random.random_sample(8000) < 0.3)
    return replace(case, log=case.log[~lost])


def a_row_for_each_event(options: dict[str, object], random: Random) -> Case:
    """Those who get `b` order more often, and view twice as many pages."""
    visitors = people(2000, random).assign(visitor_id=50_000 + np.arange(2000))
    new = visitors.action == "b"
    views = visitors.loc[visitors.index.repeat(1 + random.poisson(np.where(new, 3, 1)))]
    orders = visitors[random.random_sample(2000) < np.where(new, 0.26, 0.2)]
    log = pd.concat([views.assign(reward=0), orders.assign(reward=1)]).sample(frac=1, random_state=random)
    return Case(log, {"a": 0.2, "b": 0.26}, {"propensity": "frequency"} | options)


def bell_shaped(rows: int, random: Random) -> Case:
    log = people(rows, random)
    log["reward"] = random.normal(100 + 3 * (log.action == "b"), 10).round(1)
    return Case(log, {"a": 100, "b": 103})


def rare_large_orders(random: Random) -> Case:
    log = people(8000, random, "abc")
    log["reward"] = ((random.random_sample(8000) < 0.01) * random.lognormal(4.4, 0.8, 8000)).round(2)
    return Case(log, dict.fromkeys("abc", 0.01 * math.exp(4.4 + 0.8**2 / 2)))


def a_hold_out(random: Random) -> Case:
    """Only those with a high score could get `b`, so what it would do for everyone is unknown."""
    log = people(4000, random)
    chance = 0.8 * (log.score > 0.3)
    log = assigned(log, chance, random)
    log["propensity"] = np.where(log.action == "b", chance, 1 - chance)
    case = harmed(log.assign(rule=np.where(chance, "b", "a")), 0.3 + 0.1 * np.tanh(log.score), random, None)
    return replace(case, options={"decisions": "rule", "baseline": "a"})


_PLAIN = (
    *(two_tied_arms, five_tied_arms, a_named_baseline, one_worse_arm, a_tie_on_half_the_rows, a_season),
    *(greedy_logging, repeat_customers, repeat_customers_with_no_id, randomised_shops, some_rows_copied),
    *(a_ramp_up, a_ramp_up_estimated, a_feature_from_afterwards, a_split_steered_by_two_columns),
    *(a_segment_never_treated, the_chance_of_treatment, a_rare_arm, rounded_weights, fitted_twice),
    *(a_reward_in_parts, a_reward_that_is_a_product, lost_visitors, a_hold_out, rare_large_orders),
)
KINDS: dict[str, Callable[[Random], Case]] = {kind.__name__.replace("_", " "): kind for kind in _PLAIN}
KINDS |= {
    "skewed revenue": partial(revenue, 1.0),
    "heavy-tailed revenue": partial(revenue, 1.8),
    "thinned failures": partial(thinned_failures, 1 / 8, "weight"),
    "failures thinned by a fraction": partial(thinned_failures, 0.15, "sampling_weight"),
    "blanks dropped": partial(blanks_for_no_sale, {"drop_invalid": True}),
    "blanks read as 0": partial(blanks_for_no_sale, {"blank_reward": 0}),
    "a row for each event": partial(a_row_for_each_event, {}),
    "events summed by visitor": partial(a_row_for_each_event, {"per_unit": "sum"}),
    "80 bell-shaped rows": partial(bell_shaped, 80),
    "24 bell-shaped rows": partial(bell_shaped, 24),
}
