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
    return Request({"contextFeatures": slot_features(slot) + request.context.objects}, left.without(barred))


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

    filling = maximum_bipartite_matching(csr_array(allowed), perm_type="column")
    is_spare = ~np.isin(np.arange(len(left)), filling)
    # A slot that could take a spare action has its own to spare.
    while not is_spare[freed := filling[allowed[:, is_spare].any(axis=1)]].all():
        is_spare[freed] = True
    return [action for action, spare in zip(left, is_spare, strict=True) if not spare]
