"""Draw the answer to a request: an action for each slot, from the mixture of a policy and a control."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from otree_cli.core.policy import Categorical
from otree_cli.deciding.ranking import Ranker
from otree_cli.io.formats.events import Choice
from otree_cli.io.formats.request import Request
from otree_cli.io.formats.slots import decision_after
from otree_cli.io.spelling import match_labels, tidy

FIRST = "first"
_STEPS = 1e12
"""Chances are rounded to 12 decimals before the draw. Their digits are much of what a database stores."""


@dataclass(frozen=True)
class Control:
    """What would be done with no policy, and the share of the events that get it."""

    action: str
    """An action's id, or `FIRST` for each request's first action."""
    share: float

    def actions_for(self, request: Request) -> list[str]:
        """The control's action for each decision, or none if the request does not offer it."""
        if request.slots:
            return [slot["baselineAction"] for slot in request.slots]
        place = 0 if self.action == FIRST else match_labels([tidy(self.action)], request.menu.names)[0]
        return [request.menu.ids[place]] if place >= 0 else []


class Drawn(NamedTuple):
    """One decision."""

    action: str
    propensity: float
    """The action's chance, given what the earlier slots took."""
    share: float
    """The chance that the whole event went to the control."""
    as_control: bool
    choice: Choice


def draw(ranker: Ranker, request: Request, epsilon: float, control: Control | None) -> list[Drawn]:
    """A decision for each slot, or one if there are none.

    A page goes to the control whole or not at all. So in each slot, the control weighs as much as the chance
    that the page is the control's, given the earlier slots' actions.
    """
    planned = control.actions_for(request) if control else []
    share = control.share if control and planned else 0.0
    weight = share
    drawn: list[Drawn] = []
    for slot in range(len(request.slots) or 1):
        decision = decision_after(request, [earlier.action for earlier in drawn])
        ranker.check(decision)
        distribution, scores, _ = ranker.rank(decision, epsilon)
        ids = decision.menu.ids
        chances = distribution.chances
        if weight:
            chances = (1 - weight) * chances
            chances[0, ids.index(planned[slot])] += weight
        distribution = Categorical(np.rint(chances * _STEPS) / _STEPS)
        chosen, propensity = distribution.draw_one()
        as_control = bool(share) and ids[chosen] == planned[slot]
        weight = min(weight / propensity, 1) if as_control else 0
        order = (-scores).argsort(kind="stable").tolist()
        order.remove(chosen)
        choice = Choice([chosen, *order], distribution.chances[0].tolist())
        drawn.append(Drawn(ids[chosen], propensity, share, as_control, choice))
    return drawn
