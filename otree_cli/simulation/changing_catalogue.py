"""`syncatalogue`: each row offers 8 of the 40 items in stock, and the stock changes 12 times."""

import numpy as np

from otree_cli.core.arrays import TEXT, ActionFeatures, Floats, Ints, SparseRows, as_rows
from otree_cli.core.seeds import Random
from otree_cli.features.selection import Features
from otree_cli.io.formats.vw_parser import SPACE_BITS
from otree_cli.simulation.environments import Environment

KIND = "syncatalogue"
_OFFERED = 8
_STOCK = 40
_SEASONS = 12
_TRAITS = 6
_SEGMENTS = 5
_TOPICS = 8


def catalogue_environment(rows: int, random: Random, problem: Random | None = None) -> Environment:
    """Users and items each have six numbers and a category, whose products set the chance of a reward.

    The rows are in the order of time, so the last third has only items that the rest never saw.
    """
    problem = problem or random
    tastes = problem.normal(size=(_TRAITS, _TRAITS))
    affinities = problem.normal(size=(_SEGMENTS, _TOPICS))
    quality = problem.normal(size=_TRAITS)
    users = random.normal(size=(rows, _TRAITS)).round(3)
    items = random.normal(size=(_STOCK * _SEASONS, _TRAITS)).round(3)
    segments = random.randint(_SEGMENTS, size=rows)
    topics = random.randint(_TOPICS, size=len(items))
    offered = random.random_sample((rows, _STOCK)).argsort(axis=1)[:, :_OFFERED]
    offered += _STOCK * (np.arange(rows) * _SEASONS // rows)[:, None]
    logits = 0.12 * np.einsum("ru,rau->ra", users @ tastes, items[offered]) + 0.1 * items[offered] @ quality
    means = 1 / (1 + np.exp(1 - logits - 0.5 * affinities[segments[:, None], topics[offered]]))
    tags = np.strings.add("item", offered.ravel().astype(TEXT)).astype(TEXT)
    item_rows = _rows(items, topics, "A")[offered.ravel()]
    actions = ActionFeatures(item_rows, np.arange(rows) * _OFFERED, np.full(rows, _OFFERED), tags)
    features = Features(rows, {}, _rows(users, segments, "U"))
    return Environment(features, list(map(str, range(_OFFERED))), means.argmax(axis=1), means, actions)


def _rows(traits: Floats, categories: Ints, space: str) -> SparseRows:
    numbers = np.column_stack([np.tile(np.arange(_TRAITS), (len(traits), 1)), _TRAITS + categories])
    values = np.column_stack([traits, np.ones(len(traits))])
    indices = numbers * (SPACE_BITS + 1) + ord(space)
    return as_rows(SparseRows(np.arange(len(traits) + 1) * (_TRAITS + 1), indices.ravel(), values.ravel()))
