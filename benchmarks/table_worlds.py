"""Made-up tables whose true rewards are known. A seed draws the world as well as its rows."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from otree_cli.core.arrays import Floats
from otree_cli.core.seeds import Random, stream

Frame: TypeAlias = Any
Effects: TypeAlias = dict[str, Any]
World: TypeAlias = Callable[[Frame, Random], Effects]
_MEASURES = 9
_REGIONS = 16
_PRODUCTS = 1500
_POSTCODES = 400


def customers(rows: int, random: Random) -> Frame:
    """Correlated measures, skewed and whole numbers, a number with gaps, and categories of every size."""
    habit = random.normal(size=rows)
    table = pd.DataFrame(
        {f"m{n}": (0.6 * habit + 0.8 * random.normal(size=rows)).round(3) for n in range(_MEASURES)}
    )
    table["age"] = random.randint(18, 80, rows)
    table["spend"] = np.exp(3 + 0.5 * habit + random.normal(size=rows)).round(2)
    table["rating"] = np.where(random.random_sample(rows) < 0.3, np.nan, random.uniform(1, 5, rows).round(1))
    table["postcode"] = 10_007 + 211 * random.randint(_POSTCODES, size=rows)
    table["region"] = np.array([f"r{n}" for n in range(_REGIONS)])[random.randint(_REGIONS, size=rows)]
    ranks = (_PRODUCTS * random.random_sample(rows) ** 2).astype(int)
    table["product"] = np.array([f"p{n}" for n in range(_PRODUCTS)])[ranks]
    return table


def _numbered(names: Frame) -> Any:
    codes, distinct = pd.factorize(names)
    return np.array([int(name[1:]) for name in distinct])[codes]


def corners(table: Frame, draw: Random) -> Effects:
    young = table.age < draw.randint(30, 50)
    return {
        "a": 0.12 * (young & (table.m0 > draw.normal(0, 0.3))) - 0.03,
        "b": 0.1 * table.rating.isna() + 0.06 * (table.spend > 40) - 0.05,
    }


def planes(table: Frame, draw: Random) -> Effects:
    measures = table.filter(regex=r"^m\d").to_numpy()
    return {name: measures @ draw.normal(0, 0.015, _MEASURES) for name in "ab"}


def waves(table: Frame, draw: Random) -> Effects:
    phase = draw.uniform(0, 6)
    return {
        "a": 0.07 * np.sin(2 * table.m1 + phase),
        "b": 0.06 * np.tanh(table.m2 - table.m3) * np.sign(table.m4),
    }


def products(table: Frame, draw: Random) -> Effects:
    return {"a": draw.normal(0, 0.08, _PRODUCTS)[_numbered(table["product"])] + 0.001 * (table.age - 50)}


def regional_slopes(table: Frame, draw: Random) -> Effects:
    slopes = draw.normal(0, 0.05, (2, _REGIONS))[:, _numbered(table.region)]
    return {"a": slopes[0] * table.m5, "b": slopes[1] * np.tanh(np.log(table.spend) - 3)}


def postcodes(table: Frame, draw: Random) -> Effects:
    by_code = draw.normal(0, 0.06, _POSTCODES)[(table.postcode - 10_007) // 211]
    return {"a": by_code, "b": 0.08 * (table.age > 60) - 0.02}


def discounts(table: Frame, draw: Random) -> Effects:
    best = 0.5 + 0.4 * np.tanh(table.m6 * draw.uniform(0.7, 1.3) + (table.age - 50) / 40)
    return {f"{cut}%": 0.3 * (best**2 - (cut / 35 - best) ** 2) for cut in range(5, 40, 5)}


def rings(table: Frame, draw: Random) -> Effects:
    middles = draw.normal(0, 0.7, (3, 3))
    measures = table[["m0", "m3", "m7"]].to_numpy()
    nearness = [np.exp(-((measures - middle) ** 2).sum(axis=1) / 2) for middle in middles]
    return {name: 0.2 * near - 0.05 for name, near in zip("abc", nearness, strict=True)}


def many_offers(table: Frame, draw: Random) -> Effects:
    tastes = np.column_stack([table.m0, table.m8, table.age > 45, table.region == "r3"]).astype(float)
    return {f"offer {chr(97 + n)}": tastes @ draw.normal(0, 0.03, 4) for n in range(19)}


def baskets(table: Frame, draw: Random) -> Effects:
    return {"a": 0.06 * np.tanh(np.log(table.spend) - draw.uniform(2.5, 3.5)) + 0.04 * (table.m1 > 1)}


def favourites(table: Frame, draw: Random) -> Effects:
    return {"a": 0.06 * np.tanh(table.m2 + draw.normal(0, 0.3)), "b": 0.05 * (np.abs(table.m4) - 0.8)}


def scores(table: Frame, draw: Random) -> Effects:
    return {"a": 0.05 * table.m0 * table.m1 - 0.02, "b": 0.08 * np.cos(table.age / 9 + draw.uniform(0, 6))}


TUNED: list[World] = [corners, planes, waves, products, regional_slopes]
"""The worlds that were in view when the engine's constants were set."""
HELD_OUT: list[World] = [postcodes, discounts, rings, many_offers, baskets, favourites, scores]
WORLDS = {world.__name__: world for world in TUNED + HELD_OUT}


def draw_log(world: World, rows: int, seed: int, part: str = "log") -> tuple[Frame, Frame]:
    """A log, and each row's true mean reward under each action. Another `part` has fresh rows.

    Rewards are 0 or 1, and logging is uniform, but for three worlds: `baskets` pays skewed amounts,
    `scores` has little noise, and `favourites` mostly logs one action that depends on the row.
    """
    random = stream("table", seed, part)
    table = customers(rows, random)
    effects = {"0%" if world is discounts else "none": 0.0, **world(table, stream(world.__name__, seed))}
    shared = 0.35 + 0.1 * np.tanh(table.m0 - table.m5) + 0.05 * (table.spend > 20) * np.sign(table.m8)
    means = pd.DataFrame(effects, index=table.index).add(shared, axis=0).clip(0.01, 0.99)
    count = means.shape[1]
    chances = np.full((rows, count), 1 / count)
    if world is favourites:
        chances = 0.3 / count + 0.7 * (np.arange(count) == np.digitize(table.m5, [-0.5, 0.5])[:, None])
    chosen = (random.random_sample(rows)[:, None] > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    logged = np.arange(rows), chosen
    rewards: Floats = 1.0 * (random.random_sample(rows) < means.to_numpy()[logged])
    if world is baskets:
        rewards *= random.gamma(1.2, 40, rows)
    if world is scores:
        rewards = means.to_numpy()[logged] + random.normal(0, 0.1, rows)
    feedback = {"action": means.columns[chosen], "propensity": chances[logged], "reward": rewards.round(3)}
    return table.assign(**feedback), means


def share_of_gain(actions: Any, means: Frame) -> float:
    """0 for the best single action, and 1 for the optimal policy."""
    chosen = means.columns.get_indexer(np.asarray(actions, str))
    single = means.mean().max()
    earned = means.to_numpy()[np.arange(len(means)), chosen].mean()
    return float((earned - single) / (means.max(axis=1).mean() - single))
