"""Choose among a policy's own actions and new ones, which are scored by their features."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from otree_cli.core.arrays import Array, Bools, Floats, Ints
from otree_cli.core.errors import InputError
from otree_cli.core.log import ActionSet
from otree_cli.core.policy import Categorical, Distribution, Policy, among_best
from otree_cli.features.similarity import ActionSimilarity
from otree_cli.io.nested import present_cells
from otree_cli.io.spelling import match_labels, tidy
from otree_cli.logs.schema import Schema


def blend_weights(
    similarity: ActionSimilarity, known: tuple[str, ...], actions: Mapping[Hashable, Any]
) -> dict[int, Floats]:
    """The weights of each action that is not `known` and has features, by its position among `actions`."""
    places = match_labels([tidy(str(action)) for action in actions], known)
    weights = {}
    for position, (place, features) in enumerate(zip(places, actions.values(), strict=True)):
        if place >= 0 or features is None:
            continue
        if not isinstance(features, Mapping):
            raise InputError("Each action's features must be a mapping.")
        if cells := present_cells([features]):
            weights[position] = similarity.weights(cells)
    return weights


@dataclass
class WithNewActions(Policy):
    """A fitted policy, over a list of actions that has new ones. It lasts for one call, and is not stored.

    A new action is played where its score beats that of each known action that may be chosen. Elsewhere
    the fitted policy decides, as it would without the new ones.
    """

    schema: Schema
    """The fitted policy's."""
    known_rewards: Callable[[Any, ActionSet], Floats]
    known_distribution: Callable[[Any, ActionSet], Distribution]
    places: Ints
    """Each action's number in the fitted policy, or -1 if it is new."""
    blended: Ints
    weights: dict[int, Floats]
    """For each new action with features, its weights on the fitted policy's `blended` actions."""

    def scores(self, features: Any, offered: ActionSet) -> Floats:
        """Expected rewards net of prices. A new action has no price, and with no features it has NaN."""
        known = self._known(offered, features.shape[0])
        net = self.known_rewards(features, known)
        gross = net + self.schema.prices + (0 if known.prices is None else known.prices)
        gross = gross[:, self.blended]
        scores = np.where(self.places >= 0, net[:, self.places], np.nan)
        for position, weights in self.weights.items():
            scores[:, position] = gross @ weights
        return scores

    def decide(self, features: Any, offered: ActionSet) -> Ints:
        return self.distribution(features, offered).likeliest

    def distribution(self, features: Any, offered: ActionSet) -> Distribution:
        """New actions that tie share their chance. In a tie with a known action, that one is played."""
        is_known = self.places >= 0
        best = among_best(self.scores(features, offered), offered).chances
        plays_known = best[:, is_known].any(axis=1, keepdims=True)
        if not plays_known.any():
            return Categorical(best)
        known = self.known_distribution(features, self._known(offered, len(best)))
        chances = known.table(len(self.schema.actions))[:, self.places] * is_known
        chances = np.where(plays_known, chances, best)
        return Categorical(chances / chances.sum(axis=1, keepdims=True))  # Two spellings may be one action.

    def _known(self, offered: ActionSet, rows: int) -> ActionSet:
        """The offer in the fitted policy's numbers. A row with only new actions allows all the known."""
        allowed: Bools = self._renumbered(np.broadcast_to(offered.allowed_mask, (rows, offered.count)))
        allowed |= ~allowed.any(axis=1, keepdims=True)
        prices = None if offered.prices is None else self._renumbered(offered.prices)
        return ActionSet(len(self.schema.actions), allowed, prices=prices)

    def _renumbered(self, table: Array) -> Array:
        is_known = self.places >= 0
        renumbered = np.zeros((len(table), len(self.schema.actions)), table.dtype)
        renumbered[:, self.places[is_known]] = table[:, is_known]
        return renumbered
