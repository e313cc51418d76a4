"""A request for a page of slots, as one decision for each slot among the actions that are left."""

from collections.abc import Sequence

import numpy as np

from otree_cli.io.formats.dsjson import Json
from otree_cli.io.formats.request import Request

SLOT = "slot"
"""The feature that holds a slot's id. The slot's own features have names such as `slot.size`."""


def decision_after(request: Request, taken: Sequence[str]) -> Request:
    """The decision for the next slot, once the earlier ones have `taken` these actions.

    A request with no slots is one decision.
    """
    if not request.slots:
        return request
    slot, *later = request.slots[len(taken) :]
    left = request.menu.without(taken)
    barred = {*(slot.get("excludedActions") or ()), *_needed(left.ids, later)}
    return Request({"contextFeatures": request.context.objects + slot_features(slot)}, left.without(barred))


def slot_features(slot: Json) -> list[Json]:
    return [{SLOT: slot["id"]}, *({SLOT: content} for content in slot.get("features") or ())]


def _needed(left: Sequence[str], slots: Sequence[Json]) -> list[str]:
    """The actions without which these slots could not all be filled."""
    exclusions = [set(slot.get("excludedActions") or ()) for slot in slots]
    if all(len(left) - len(excluded) > len(slots) for excluded in exclusions):
        return []
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching

    allowed = np.array([[action not in excluded for action in left] for excluded in exclusions])

    def filling(without: int) -> list[int]:
        """An action for each slot, with -1 for any that stays empty."""
        graph = csr_array(allowed & (np.arange(len(left)) != without))
        return list(maximum_bipartite_matching(graph, perm_type="column"))

    return [left[action] for action in filling(-1) if -1 in filling(action)]
