"""Put the service's requests to a policy of any kind, and teach it their rewards."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from otree_cli.core.arrays import ActionFeatures, Floats, SparseRows
from otree_cli.core.errors import InputError
from otree_cli.core.log import ActionSet, Log
from otree_cli.core.policy import Categorical, Receipt
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.live import LiveDecider
from otree_cli.io.formats.dsjson import feature_rows
from otree_cli.io.formats.request import Request
from otree_cli.io.spelling import match_labels
from otree_cli.logs.requests import RequestReader

Result = TypeVar("Result")
_UNLEARNED = "An event is in the log, but the policy cannot learn it"


class Ranking(NamedTuple):
    """What a policy makes of the actions on a request's menu, in the menu's order."""

    distribution: Categorical
    scores: Floats
    """The expected rewards, with NaN for an unknown action; or if the policy has none, its chances."""
    context: Any
    """As the policy encoded it."""


class Round(NamedTuple):
    """A request, and what came of it."""

    request: Request
    action: str
    reward: float
    propensity: float
    time: float | None = None
    """When the request came, in seconds since 1970."""


class Ranker:
    def __init__(self, decider: Decider, notify: Callable[[str], None]) -> None:
        self.decider = decider
        self.reader = RequestReader(decider.schema, notify)
        self._notify = notify
        self._named_actions = decider.schema.named_actions
        self._old_hashes = decider.schema.encoder.old_hashes

    def check(self, request: Request) -> None:
        """Refuse a request that a log could not hold, or would misstate."""
        request.check_size(self._old_hashes)
        self.reader.check_allowed(request)

    def rank(self, request: Request, epsilon: float = 0, time: float | None = None) -> Ranking:
        """With chance `epsilon`, any action on the menu that no guardrail bars is played."""
        context, actions = self.reader.arguments(request, time)
        if isinstance(self.decider, LiveDecider):
            _, row, (means, chances) = self.decider.weigh(context, actions, epsilon)
            return Ranking(Categorical(chances), means[0], row)
        decider, actions = self.decider.offering(actions)
        contexts = decider.read(context, actions)
        scores = None
        if decider.has_scores and contexts.offered.count:
            scores = decider.expected_rewards(contexts.features, contexts.offered)
        chances = decider.distribution_for_one(contexts, epsilon, scores).table(len(contexts.names))
        merits = (chances if scores is None else scores)[0]
        if contexts.names != request.menu.names or len(merits) < len(contexts.names):
            places = match_labels(request.menu.names, contexts.names)
            chances = chances[:, places]
            merits = np.append(merits, np.nan).take(places, mode="clip")
        return Ranking(Categorical(np.minimum(chances, 1)), merits, contexts.features)

    def learn(self, rounds: Sequence[Round]) -> list[Receipt | None]:
        """Returns each round's receipt, or None if it cannot be learned.

        A reward outside the policy's range is clipped to it.
        """
        if rounds and not self._named_actions:
            return self._learn_as_log(rounds)
        if not isinstance(self.decider, LiveDecider):
            return [self._taught(self._learn_one, played) for played in rounds]
        lessons = [self._taught(self.decider.read_lesson, played) for played in rounds]
        ready = list(filter(None, lessons))
        receipts = iter(self.decider.learn_lessons(ready) if ready else ())
        return [lesson and next(receipts) for lesson in lessons]

    def correct(self, played: Round, receipt: Receipt) -> Receipt:
        """Give a round that was learned its new reward.

        The live learner does that exactly. Any other learns the round once more, beside its earlier reward.
        """
        if not isinstance(decider := self.decider, LiveDecider):
            return self.learn([played])[0] or receipt

        def correct(context: Any, action: str, reward: float, _: float, actions: Any) -> Receipt:
            return decider.correct(context, action, reward, receipt, actions)

        return self._taught(correct, played) or receipt

    def _learn_as_log(self, rounds: Sequence[Round]) -> list[Receipt | None]:
        try:
            self.decider.learn_log(self._as_log(rounds))
        except InputError as error:
            if len(rounds) > 1:
                return [self._learn_as_log([played])[0] for played in rounds]
            self._notify(f"{_UNLEARNED}: {error}")
            return [None]
        return [Receipt(played.reward, 0) for played in rounds]

    def _learn_one(self, *row: Any) -> Receipt:
        return self.decider.learn(*row, clip=True) or Receipt(row[2], 0)  # type: ignore[misc]

    def _taught(self, learn: Callable[..., Result], played: Round) -> Result | None:
        request, action, reward, propensity, time = played
        try:
            context, actions = self.reader.arguments(request, time)
            return learn(context, action, reward, propensity, actions)
        except InputError as error:
            self._notify(f"{_UNLEARNED}: {error}")
            return None

    def _as_log(self, rounds: Sequence[Round]) -> Log[SparseRows]:
        requests, actions, rewards, propensities, _ = zip(*rounds, strict=True)
        menus = [request.menu for request in requests]
        places = [menu.ids.index(action) for menu, action in zip(menus, actions, strict=True)]
        parts = [cast(ActionFeatures, menu.action_set(self._old_hashes).features) for menu in menus]
        features = ActionFeatures.join(parts)
        contexts = feature_rows([request.context.hashed(self._old_hashes) for request in requests])
        offered = ActionSet(int(features.counts.max()), None, features)
        return Log(contexts, np.array(places), np.array(rewards), np.array(propensities), offered)
