"""The exact part of the model: `reward = (z ⊗ x) · shared weights + x · the id's weights + noise`.

`x` and `z` are the dense vectors of the context and of the action. Only sums of products are kept, so the
order of the rows does not matter. Variances are in units of the noise's.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from otree_cli.core.arrays import Array, Bools, Floats, Ints

_SAMPLED_IDS = 32
"""How much the shared weights add to the doubt about an id's is measured on about so many."""


class Weights(NamedTuple):
    """A `Posterior`, as a kernel takes it."""

    products: Floats
    sums: Floats
    covariance: Floats
    weights: Floats
    id_products: Floats
    id_sums: Floats
    id_covariances: Floats
    id_weights: Floats
    id_priors: Floats
    owners: Ints


class Solution(NamedTuple):
    """For each shared weight and each id's weight, the share of its prior variance that the data removed."""

    determined: Floats
    id_determined: Floats
    explained: float
    """The part of the rewards' sum of squares that the weights account for."""
    retired: float
    """The part that the retired ids took with them."""


@dataclass
class Posterior:
    """The shared weights change when `solve` is called. An id's weights follow every row, given those."""

    products: Floats = field(default_factory=lambda: np.zeros((1, 1)))
    """The sum of `(z ⊗ x)(z ⊗ x)'`."""
    sums: Floats = field(default_factory=lambda: np.zeros(1))
    """The sum of `(z ⊗ x) * reward`."""
    covariance: Floats = field(default_factory=lambda: np.zeros((1, 1)))
    weights: Floats = field(default_factory=lambda: np.zeros(1))
    id_products: Floats = field(default_factory=lambda: np.zeros((1, 1, 1)))
    """For each id, the sum of `x (z ⊗ x)'`. As `z` starts with 1, it starts with the sum of `x x'`."""
    id_sums: Floats = field(default_factory=lambda: np.zeros((1, 1)))
    id_covariances: Floats = field(default_factory=lambda: np.ones((1, 1, 1)))
    id_weights: Floats = field(default_factory=lambda: np.zeros((1, 1)))
    id_priors: Floats = field(default_factory=lambda: np.ones(1))
    owners: Ints = field(default_factory=lambda: np.full(1, -1))
    """Each id's entry in the vocabulary. The spare ones come last, and have -1."""

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(getattr(self, name) for name in Weights._fields)

    def rearrange(self, context_slots: Ints, action_slots: Ints) -> None:
        """Renumber the sums, given each slot's old number, or -1 for a new one."""
        size = len(self.id_priors)
        known = (action_slots[:, None] >= 0) & (context_slots >= 0)
        terms = np.where(known, action_slots[:, None] * size + context_slots, -1).ravel()
        if len(context_slots) == size and np.array_equal(terms, np.arange(len(self.sums))):
            return
        self.products = _taken(_taken(self.products, terms, 0), terms, 1)
        self.sums = _taken(self.sums, terms, 0)
        self.id_products = _taken(_taken(self.id_products, context_slots, 1), terms, 2)
        self.id_sums = _taken(self.id_sums, context_slots, 1)

    def solve(self, priors: Floats, id_priors: Floats, retiring: Bools) -> Solution:
        """Work out the posterior, and integrate the `retiring` ids out of the shared sums."""
        size = len(id_priors)
        products = self.id_products[: len(retiring)]
        sums = self.id_sums[: len(retiring), :, None]
        covariances = np.linalg.inv(products[:, :, :size] + np.diag(1 / id_priors))
        reliance = covariances @ products  # How an id's weights fall as the shared ones rise.
        alone = covariances @ sums
        flat = reliance.reshape(-1, len(priors))
        precision = self.products - products.reshape(flat.shape).T @ flat + np.diag(1 / priors)
        self.covariance = np.linalg.inv(precision)
        self.weights = self.covariance @ (self.sums - sums.ravel() @ flat)
        self.id_covariances = covariances
        self.id_weights = alone[:, :, 0] - reliance @ self.weights
        self.id_priors = id_priors
        sample = reliance[:: 1 + len(reliance) // _SAMPLED_IDS]
        spread = (sample.reshape(-1, len(priors)) @ self.covariance).reshape(sample.shape)
        shared_doubt = np.einsum("aij,aij->i", spread, sample) / max(1, len(sample))
        id_determined = 1 - (np.einsum("aii->ai", covariances) + shared_doubt) / id_priors
        explained = float(self.weights @ self.sums + self.id_weights.ravel() @ sums.ravel())
        retired = 0.0
        if retiring.any():
            flat = reliance[retiring].reshape(-1, len(priors))
            self.products -= products[retiring].reshape(flat.shape).T @ flat
            self.sums -= sums[retiring].ravel() @ flat
            retired = float(alone[retiring].ravel() @ sums[retiring].ravel())
        return Solution(1 - self.covariance.diagonal() / priors, id_determined, explained, retired)

    def keep(self, kept: Ints, spare: int) -> None:
        """Keep these ids, and add room for new ones."""
        order = np.append(kept, np.full(spare, -1))
        self.owners = _taken(self.owners + 1, order, 0) - 1
        self.id_products = _taken(self.id_products, order, 0)
        self.id_sums = _taken(self.id_sums, order, 0)
        self.id_weights = _taken(self.id_weights, order, 0)
        self.id_covariances = _taken(self.id_covariances, order, 0)
        self.id_covariances[len(kept) :] = np.diag(self.id_priors)

    def discount(self, share: float) -> None:
        for sums in (self.products, self.sums, self.id_products, self.id_sums):
            sums *= share

    def fits(self, context_size: int, action_size: int) -> bool:
        terms = context_size * action_size
        ids = (len(self.owners), context_size)
        shapes = [(terms, terms), (terms,)] * 2 + [
            (*ids, terms),
            ids,
            (*ids, context_size),
            ids,
            ids[1:],
            ids[:1],
        ]
        types = [array.dtype.name for array in self.arrays] == ["float64"] * 9 + ["int64"]
        return types and shapes == [array.shape for array in self.arrays]


def _taken(array: Array, places: Ints, axis: int) -> Array:
    """`array.take`, with zeros for the place -1."""
    known = (places >= 0).nonzero()[0]
    taken = np.zeros((*array.shape[:axis], len(places), *array.shape[axis + 1 :]), array.dtype)
    taken.swapaxes(0, axis)[known] = array.swapaxes(0, axis)[places[known]]
    return taken
