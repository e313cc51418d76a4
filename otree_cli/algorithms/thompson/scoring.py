"""The compiled steps by which `thompson` scores a row's actions, and gives each its chance."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from otree_cli.algorithms.shared.adagrad import (
    FOURTHS,
    MEAN,
    ROUNDS,
    SQUARES,
)
from otree_cli.algorithms.shared.rounds import longest_row
from otree_cli.algorithms.thompson.posterior import Weights
from otree_cli.algorithms.thompson.tail import Terms, predict
from otree_cli.algorithms.thompson.vocabulary import (
    GROUP,
    ID,
    KEY,
    PLACE,
    VALUE,
    Encoded,
    Side,
    encode,
    find,
)
from otree_cli.core.arrays import Bools, Floats, Ints, Rows
from otree_cli.core.compiling import bare_kernel, inlined, kernel, row_kernel
from otree_cli.core.instructions import empty
from otree_cli.io.formats.vw_parser import ID_SPACE, SPACE_BITS

EVENTS, ARRIVALS, ORIGIN, WEIGHT, TARGETS, NOISE, IDS, DUE, KEPT = range(FOURTHS + 1, FOURTHS + 10)
"""`totals` starts as in `adagrad`. Then come the rows learned, and the ids that they offered; the reward that
the model's are measured from; the weight of the rows in the sums, and their squared rewards; the noise's
share of the rewards' variance; the ids that have weights; the rows until a review; and the share of the sums
that this review is to keep."""
LOWEST_SENT, HIGHEST_SENT, COUNTED, FADED, TOTALS = range(KEPT + 1, KEPT + 6)
"""Last come the extremes of the rewards before they were bounded; the latest reward as it was counted; and
the log of the product of all the shares that were kept."""

# How far it explores. These were chosen on the worlds that benchmarks/traffic.py marks as tuned.
_SPREAD = 0.15
"""A draw's deviation, as a share of the posterior's."""
_OPTIMISM = 0.6
_LONE_OPTIMISM = 0.25
"""A model with one term adds this, and one with many adds little, since varied contexts explore by
themselves."""
_HORIZON = 8000
_FUTURE = 3
"""It expects to live for so many rows, and so many more for each that it has learned."""
_FLEETING = 0.3
"""Where actions are on offer for less than that horizon, optimism falls with this power of their share of
it."""
_CROWDING = 0.6
"""The power of the number of actions times terms by which the rows to come are divided."""
_SHARED_DOUBT = 0.7
"""The share of the shared weights' variance that counts."""

_NEARLY_HALF = 0.4999

State: TypeAlias = tuple[Any, ...]
"""The fields of `Model` as plain tuples, which Python passes sooner than named ones."""
Offers: TypeAlias = tuple[Rows, Rows, Ints, Ints, Bools]
"""The contexts and the actions; and for each context, its first action's place, their number, and which are
allowed. The last three may have one row for all contexts."""


class Model(NamedTuple):
    contexts: Side
    actions: Side
    core: Weights
    tail: Terms
    totals: Floats


class Buffers(NamedTuple):
    context: Encoded
    action: Encoded
    slopes: Floats
    """What a unit of each of the action's slots adds in this context."""
    doubts: Floats
    """The covariance of the `slopes`."""
    exposures: Floats
    """For each action, how much of each slope's error its score has."""
    means: Floats
    variances: Floats
    chances: Floats
    terms: Floats


@kernel
def prepare(state: State, offers: Offers) -> tuple[Model, Buffers]:
    model = Model(Side(*state[0]), Side(*state[1]), Weights(*state[2]), Terms(*state[3]), state[4])
    size = len(model.actions.slots)
    count = offers[4].shape[1]
    context = _new_encoded(len(model.contexts.slots), longest_row(offers[0]))
    action = _new_encoded(size, longest_row(offers[1]))
    of_slots = empty(size, np.float64), empty((size, size), np.float64), empty((count + 1, size), np.float64)
    of_actions = empty(count, np.float64), empty(count, np.float64), empty(count, np.float64)
    return model, Buffers(context, action, *of_slots, *of_actions, empty(len(model.core.sums), np.float64))


@kernel
def _new_encoded(slots: int, cells: int) -> Encoded:
    return Encoded(
        empty(slots, np.float64),
        empty((slots + cells + 1, 4), np.float64),
        empty(slots + cells + 1, np.int64),
    )


@inlined
def of_row(array: Any, row: int) -> Any:
    """A row's part of an array that may have one for all rows."""
    return array[min(row, len(array) - 1)]


@row_kernel
def dot(one: Floats, other: Floats) -> float:
    total = 0.0
    for place in range(len(other)):
        total += one[place] * other[place]
    return total


@row_kernel
def add(target: Floats, factor: float, source: Floats) -> None:
    for place in range(len(source)):
        target[place] += factor * source[place]


@row_kernel
def identify(actions: Rows, place: int) -> tuple[Any, int, int]:
    """An action's id as a key, and the stretch of its other cells. Without an id, its features are one."""
    indptr, indices, values = actions
    start = indptr[place]
    stop = indptr[place + 1]
    if stop > start and indices[stop - 1] & SPACE_BITS == ID_SPACE and values[stop - 1] == 1:
        return -100 - np.int64(indices[stop - 1]), start, stop - 1
    total: Any = 0
    for cell in range(start, stop):
        mixed = np.int64(indices[cell]) * 2654435761 + np.int64(values[cell] * 1e4 % 2**31)
        total += mixed * (mixed >> 15 | 1) >> 11
    return -100 - (total & 0xFFFFFFFF), start, stop


@row_kernel
def block_of(model: Model, entry: int) -> int:
    """The number of an id's weights, or -1."""
    return int(model.actions.stats[entry, PLACE]) - 1 if entry >= 0 else -1


@row_kernel
def noise_variance(totals: Floats) -> float:
    return max(totals[NOISE] * totals[SQUARES] / max(totals[ROUNDS], 1.0), 1e-200)


@bare_kernel
def _load_context(
    model: Model, contexts: Rows, row: int, buffers: Buffers, doubting: bool
) -> tuple[int, int]:
    """Encode a context, and work out the slopes. Returns its entries in the tail, and in all."""
    rare, total = encode(
        model.contexts, contexts, contexts[0][row], contexts[0][row + 1], buffers.context, False
    )
    x, entries, slots = buffers.context
    size = len(x)
    for one in range(len(buffers.slopes)):
        key, group = model.actions.slots[one]
        mean, _, recurring = predict(model.tail, key, group, entries, rare)
        buffers.slopes[one] = mean + dot(model.core.weights[one * size :], x)
        if doubting:
            spread = buffers.terms[: (one + 1) * size]
            for term in range(len(spread)):
                spread[term] = 0
            for entry in range(rare, total):
                add(spread, x[slots[entry]], model.core.covariance[one * size + slots[entry], : len(spread)])
            for other in range(one + 1):
                buffers.doubts[one, other] = buffers.doubts[other, one] = dot(spread[other * size :], x)
            buffers.doubts[one, one] += recurring
    return rare, total


@bare_kernel
def score(model: Model, offers: Offers, row: int, buffers: Buffers, doubting: bool) -> None:
    """Each allowed action's mean. If `doubting`, also the variance of its own terms."""
    contexts, actions, first, counts, allowed = offers
    rare, total = _load_context(model, contexts, row, buffers, doubting)
    x, context, slots = buffers.context
    z, entries, _ = buffers.action
    core = model.core
    prior = 0.0
    for entry in range(rare, total):
        prior += core.id_priors[slots[entry]] * x[slots[entry]] ** 2
    count = of_row(counts, row)
    for action in range(count):
        if not of_row(allowed, row)[action]:
            buffers.means[action] = model.totals[MEAN]
            continue
        key, start, stop = identify(actions, of_row(first, row) + action)
        rare_features = encode(model.actions, actions, start, stop, buffers.action, False)[0]
        mean, _, variance = predict(model.tail, key, ID, context, rare)
        for entry in range(rare_features):
            feature = np.int64(entries[entry, KEY])
            slope, _, recurring = predict(model.tail, feature, int(entries[entry, GROUP]), context, total)
            mean += slope * entries[entry, VALUE]
            variance += recurring * entries[entry, VALUE] ** 2
        block = block_of(model, find(model.actions, key))
        id_variance = prior
        if block >= 0:
            mean += dot(core.id_weights[block], x)
            id_variance = 0.0
            for entry in range(rare, total if doubting else rare):
                id_variance += x[slots[entry]] * dot(core.id_covariances[block, slots[entry]], x)
        buffers.means[action] = model.totals[ORIGIN] + mean + dot(buffers.slopes, z)
        buffers.variances[action] = variance + id_variance
        for slot in range(len(z)):  # An id's own rows make up for errors in the shared weights.
            buffers.exposures[action, slot] = z[slot] * id_variance / prior


@row_kernel
def _shared_doubt(buffers: Buffers, action: int, leader: int) -> float:
    """The variance that the shared weights add to an action's gap to the leader."""
    gaps = buffers.exposures[-1]
    for slot in range(len(gaps)):
        gaps[slot] = buffers.exposures[action, slot] - buffers.exposures[leader, slot]
    variance = 0.0
    for slot in range(len(gaps)):
        variance += gaps[slot] * dot(buffers.doubts[slot], gaps)
    return variance


@row_kernel
def _bonus(variance: float, horizon: float, optimism: float) -> float:
    return optimism * math.sqrt(variance * math.log1p(variance * horizon))


@bare_kernel
def give_chances(model: Model, buffers: Buffers, count: int, allowed: Bools, epsilon: float) -> None:
    """An action's odds against the leader are those of its beating the leader in an optimistic draw.

    Plain Thompson sampling explores more than pays within any likely lifetime. So the draws are narrowed, and
    shifted up by what the doubt is worth. That grows with the rows in which an action will be on offer, and
    falls with the actions and the terms that share those rows. No action is likelier than the leader, which
    has the highest mean.
    """
    means = buffers.means
    variances = buffers.variances
    chances = buffers.chances
    leader = -1
    choices = 0
    for action in range(count):
        choices += allowed[action]
        if allowed[action] and (leader < 0 or means[action] > means[leader]):
            leader = action
    presence = choices / max(model.totals[ARRIVALS], choices)
    rows_to_come = presence * (_HORIZON + _FUTURE * model.totals[EVENTS])
    horizon = rows_to_come / (choices * len(buffers.terms)) ** _CROWDING
    optimism = _OPTIMISM * min(1.0, rows_to_come / _HORIZON) ** _FLEETING + _LONE_OPTIMISM / len(
        buffers.terms
    )
    deviation = math.sqrt(noise_variance(model.totals))
    leader_variance = max(variances[leader], 1e-30)
    leader_bonus = _bonus(leader_variance, horizon, optimism)
    total = 0.0
    for action in range(len(chances)):
        chances[action] = 0
        if action < count and allowed[action]:
            variance = max(variances[action] + _SHARED_DOUBT * _shared_doubt(buffers, action, leader), 1e-30)
            behind = (means[leader] - means[action]) / deviation
            gap = behind + leader_bonus - _bonus(variance, horizon, optimism)
            wins = math.erfc(gap / (_SPREAD * math.sqrt(2 * (variance + leader_variance)))) / 2
            wins = min(wins, _NEARLY_HALF if behind > 0 else 0.5)
            chances[action] = wins / (1 - wins)
            total += chances[action]
    for action in range(count):
        if allowed[action]:
            chances[action] = (1 - epsilon) * chances[action] / total + epsilon / choices


@kernel
def score_rows(state: State, offers: Offers, epsilon: float) -> Floats:
    """Tables of rows by actions: the means and, unless `epsilon` is below 0, the chances with this floor."""
    model, buffers = prepare(state, offers)
    contexts, _, _, counts, allowed = offers
    tables = empty((1 + (epsilon >= 0), len(contexts[0]) - 1, allowed.shape[1]), np.float64)
    for row in range(tables.shape[1]):
        count = of_row(counts, row)
        score(model, offers, row, buffers, epsilon >= 0)
        if epsilon >= 0:
            give_chances(model, buffers, count, of_row(allowed, row), epsilon)
        for action in range(tables.shape[2]):
            tables[0, row, action] = buffers.means[action] if action < count else np.nan
            if epsilon >= 0:
                tables[1, row, action] = buffers.chances[action]
    return tables
