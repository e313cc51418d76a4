"""The terms that have a rare feature, such as a user's id, in a hashed table of a fixed size.

Each has an independent posterior. It is stored apart from its prior, so that a new prior applies at once.
Variances are in units of the noise's.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from otree_cli.algorithms.thompson.vocabulary import GROUP, GROUPS, KEY, RECURRENCE, RESIDUAL, VALUE
from otree_cli.core.arrays import Floats, Ints
from otree_cli.core.compiling import bare_kernel, row_kernel

WEIGHT_SQUARES, DETERMINED = range(2)
"""The evidence for a prior: a sum of squared weights, and the number of weights that the data determine."""
_SUM, _PRECISION, _MOST_VARIANCE = range(3)
"""A term's mean is its sum times its variance, or times `_MOST_VARIANCE` if that is less."""
_CROWD = 8
"""More terms than this in a row, such as words, may all have summed the same error. A wider prior would count
it many times over, so it does not raise their means."""
_SLOTS = 2**20
_WAYS = 4
_RETURNS = 0.25
"""How many more rows a term is expected to get, for each that its context's feature has had."""
_AGEING = 0.9
"""When a new term replaces the least known of its four neighbours, the others keep this share of their
data."""


class Terms(NamedTuple):
    """A `Tail`, as a kernel takes it."""

    tags: Ints
    sums: Floats
    priors: Floats
    evidence: Floats


@dataclass(frozen=True)
class Tail:
    tags: Ints = field(default_factory=lambda: np.zeros(_SLOTS, np.uint32))
    sums: Floats = field(default_factory=lambda: np.zeros((_SLOTS, 3), np.float32))
    priors: Floats = field(default_factory=lambda: np.zeros((GROUPS, GROUPS)))
    """The prior variance of every term, by its action's group and its context's."""
    evidence: Floats = field(default_factory=lambda: np.zeros((GROUPS, GROUPS, 2)))
    """What the tail and the retired ids say of each prior."""

    @property
    def arrays(self) -> tuple[Ints, Floats, Floats, Floats]:
        return self.tags, self.sums, self.priors, self.evidence

    def discount(self, share: float) -> None:
        used = self.tags.nonzero()[0]  # Memory that was never touched stays so.
        self.sums[used, : _PRECISION + 1] *= share

    def is_sound(self, columns: int) -> bool:
        pairs = zip(self.arrays, Tail().arrays, strict=True)
        return all((array.shape, array.dtype) == (new.shape, new.dtype) for array, new in pairs)


@row_kernel
def _locate(terms: Terms, action_key: Any, context_key: float) -> tuple[int, Any, Any]:
    """A term's slot or -1, the first slot that it may have, and its tag."""
    mixed = np.uint64(action_key) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(np.int64(context_key))
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    first = np.int64(mixed >> np.uint64(40)) & (_SLOTS - _WAYS)
    tag = np.int64(mixed >> np.uint64(8)) & 0xFFFFFFFF | 1
    for slot in range(first, first + _WAYS):
        if terms.tags[slot] == tag:
            return slot, first, tag
    return -1, first, tag


@bare_kernel
def predict(terms: Terms, key: Any, group: int, context: Floats, count: int) -> tuple[float, float, float]:
    """For one unit of an action's feature with the context's first entries: the mean and the variance.

    The third number is the part of the variance that is worth exploring, since its terms recur.
    """
    mean = variance = recurring = 0.0
    for entry in range(count):
        slot = _locate(terms, key, context[entry, KEY])[0]
        value = context[entry, VALUE]
        spread = terms.priors[group, int(context[entry, GROUP])]
        if slot >= 0:
            spread /= 1 + spread * terms.sums[slot, _PRECISION]
            mean += value * min(spread, terms.sums[slot, _MOST_VARIANCE]) * terms.sums[slot, _SUM]
        variance += spread * value**2
        recurring += spread * value**2 * min(1.0, spread * context[entry, RECURRENCE] * _RETURNS)
    return mean, variance, recurring


@bare_kernel
def learn(
    terms: Terms, action: Floats, context: Floats, count: int, error: tuple[float, float, float], new: bool
) -> None:
    """Teach one entry of an action with the context's first entries, by assumed density filtering.

    `error` has the row's error, its variance, and the noise's. A correction is not `new`, and adds no
    precision.
    """
    residual, variance, noise = error
    group = int(action[GROUP])
    for entry in range(count):
        slot, first, tag = _locate(terms, np.int64(action[KEY]), context[entry, KEY])
        if slot < 0 and not new:
            continue
        if slot < 0:
            slot = _claim(terms, first, tag)
        value = action[VALUE] * context[entry, VALUE]
        other = int(context[entry, GROUP])
        prior = terms.priors[group, other]
        precision = np.float64(terms.sums[slot, _PRECISION])
        shrink = 1 / (1 + prior * precision)
        total = terms.sums[slot, _SUM] * min(1.0, terms.sums[slot, _MOST_VARIANCE] / (prior * shrink + 1e-30))
        weight = value / max(1.0, variance - prior * shrink * value**2)
        said = weight * (residual + new * value * prior * shrink * total)
        terms.sums[slot, _SUM] = total + said
        terms.sums[slot, _PRECISION] += new * weight * value
        is_crowded = count > _CROWD and other != RESIDUAL
        terms.sums[slot, _MOST_VARIANCE] = (
            prior / (1 + prior * terms.sums[slot, _PRECISION]) if is_crowded else 1e30
        )
        # A term's earlier sum predicts what this row says of it in proportion to the true prior variance.
        relevance = 2 * prior**2 * shrink**3
        terms.evidence[group, other, WEIGHT_SQUARES] += relevance * total * said / noise
        terms.evidence[group, other, DETERMINED] += new * relevance * precision * weight * value


@row_kernel
def _claim(terms: Terms, first: int, tag: int) -> int:
    slot = first
    for other in range(first, first + _WAYS):
        if terms.sums[other, _PRECISION] < terms.sums[slot, _PRECISION]:
            slot = other
    for other in range(first, first + _WAYS if terms.tags[slot] else first):
        terms.sums[other, _SUM] *= _AGEING
        terms.sums[other, _PRECISION] *= _AGEING
    terms.tags[slot] = tag
    terms.sums[slot, _SUM] = terms.sums[slot, _PRECISION] = 0
    return slot
