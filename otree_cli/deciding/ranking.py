"""A request to rank, put to a policy of any kind."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from pydantic_core import from_json, to_json

from otree_cli.core.arrays import ActionFeatures, SparseRows
from otree_cli.core.errors import InputError, listing
from otree_cli.core.limits import MAX_FEATURE_PAIRS, MAX_REQUEST_FEATURES, check_limit
from otree_cli.core.log import ActionSet, Log
from otree_cli.deciding.decider import Decider
from otree_cli.features.encoding import Encoder
from otree_cli.io.formats.dsjson import feature_rows
from otree_cli.io.formats.request import (
    Request,
    action_cells,
    action_columns,
    action_features,
    column_for,
    context_cells,
    context_features,
    offered_actions,
)
from otree_cli.io.nested import Cells, present_cells
from otree_cli.io.spelling import fold_name, match_labels, tidy
from otree_cli.io.table import spell_cell
from otree_cli.logs.eligibility import split_actions, unknown_labels
from otree_cli.logs.one_row import own_actions

_LARGEST_KEPT_MENU = 2**14
"""In bytes. Most requests offer the same actions as earlier ones did, which need not be read again."""


class Opinion(NamedTuple):
    """Of the actions that a request leaves, in its order, before exploring."""

    ids: tuple[str, ...]
    chances: list[float]
    scores: list[float]
    context: Any
    """As the policy encoded it."""

    def explored(self, epsilon: float) -> list[float]:
        even = epsilon / len(self.ids)
        return [min(1.0, even + (1 - epsilon) * chance) for chance in self.chances]


class Round(NamedTuple):
    request: Request
    action: str
    reward: float
    propensity: float


class _Menu(NamedTuple):
    ids: tuple[str, ...]
    names: tuple[str, ...]
    """As the policy spells them."""
    offered: ActionSet
    size: int
    has_features: bool


class Ranker:
    def __init__(self, decider: Decider, notify: Callable[[str], None]) -> None:
        self.decider = decider
        self._notify = notify
        self._version = decider.schema.dialect.version
        self._takes_action_columns = bool(action_columns(decider.schema.encoder.kinds))
        self._kept_menu = functools.lru_cache(256)(functools.partial(_read_menu, version=self._version))

    def opinion(self, request: Request) -> Opinion:
        """Whatever the policy, it refuses what either way of reading the log would."""
        menu = self._menu(request)
        cells = present_cells(request.get("contextFeatures") or ())
        features = context_features(request, self._version)
        check_limit("contextFeatures", max(len(cells), len(features)), MAX_REQUEST_FEATURES, "features")
        pairs = len(features) * menu.size
        check_limit("The request", pairs, MAX_FEATURE_PAIRS, "pairs of a context's and an action's feature")
        decider = self.decider
        if decider.schema.dialect.multi_line:
            row = feature_rows([features])
            scores = decider.expected_rewards(row, menu.offered)[0].tolist()
            return Opinion(menu.ids, _for_best(scores, shared=decider.is_open), scores, row)

        if decider.schema.catalogue:
            decider = decider.offering(self._described(request))
        elif menu.has_features and not self._takes_action_columns:
            self._notify("This policy tells actions apart by their ids. It does not use their features.")
        contexts = decider.read(self._context(request), None if decider.schema.catalogue else menu.names)
        places = match_labels(menu.names, contexts.names)
        chances = decider.distribution_for_one(contexts, 0).table(len(contexts.names))[0, places].tolist()
        scores = chances
        if hasattr(decider.policy, "scores") and contexts.offered.count:
            known = decider.expected_rewards(contexts.features, contexts.offered)[0]
            scores = [known[n] if n < len(known) and known[n] == known[n] else -float("inf") for n in places]
        return Opinion(menu.ids, chances, scores, contexts.features)

    def check_allowed(self, request: Request) -> None:
        """The log says that each offered action had a chance, so the policy's own column cannot bar one."""
        column = self.decider.schema.roles.eligible
        if column is None or self.decider.schema.encoder.indices is not None:
            return
        given = (pair for own in request.get("contextFeatures") or () for pair in own.items())
        for cell in (
            value for name, value in given if fold_name(name) == fold_name(column) and value is not None
        ):
            names = self._menu(request).names
            if barred := unknown_labels(names, split_actions(str(spell_cell(cell)), names)):
                raise InputError(f"{column!r} does not allow {barred[0]!r}. Name it in excludedActions.")

    def learn(self, rounds: Sequence[Round]) -> int:
        """Returns how many it could. A reward outside a policy's range counts as the nearest inside it."""
        decider = self.decider
        if decider.schema.dialect.multi_line and rounds:
            decider.learn_examples(self._examples(rounds))
            return len(rounds)
        learned = 0
        for request, action, reward, propensity in rounds:
            try:
                context = self._context(request)
                actions = self._described(request) if decider.schema.catalogue else self._menu(request).names
                decider.learn(context, action, reward, propensity, actions, clip=True)
                learned += 1
            except InputError as error:
                self._notify(f"An event is in the log, but the policy cannot learn it: {error}")
        return learned

    def _examples(self, rounds: Sequence[Round]) -> Log[SparseRows]:
        requests, actions, rewards, propensities = zip(*rounds, strict=True)
        menus = list(map(self._menu, requests))
        places = [menu.ids.index(action) for menu, action in zip(menus, actions, strict=True)]
        own = ActionFeatures.join([cast(ActionFeatures, menu.offered.features) for menu in menus])
        contexts = feature_rows([context_features(request, self._version) for request in requests])
        offered = ActionSet(int(own.counts.max()), None, own)
        return Log(contexts, np.array(places), np.array(rewards), np.array(propensities), offered)

    def _menu(self, request: Request) -> _Menu:
        text = to_json(offered_actions(request))
        return self._kept_menu(text) if len(text) <= _LARGEST_KEPT_MENU else _read_menu(text, self._version)

    def _context(self, request: Request) -> Cells:
        encoder = self.decider.schema.encoder
        if encoder.indices is not None:  # Vowpal Wabbit text, whose namespaces are the inner objects.
            return {key: value for own in request.get("contextFeatures") or () for key, value in own.items()}
        cells = context_cells(request)
        for action in offered_actions(request) if self._takes_action_columns else ():
            cells |= action_cells(action)
        return cells if encoder.is_open else self._with_gaps(cells, encoder)

    def _described(self, request: Request) -> dict[Any, Any]:
        """An action of the catalogue that comes with no features keeps those that it has there."""
        catalogue = self.decider.schema.catalogue
        assert catalogue
        actions = offered_actions(request)
        places = match_labels([tidy(action["id"]) for action in actions], catalogue.names)
        described = {}
        for action, place in zip(actions, places, strict=True):
            cells = present_cells(action.get("features") or ())
            described[action["id"]] = self._with_gaps(cells, catalogue.encoder) if cells or place < 0 else {}
        return described

    def _with_gaps(self, cells: Cells, encoder: Encoder) -> Cells:
        given = {fold_name(name): value for name, value in cells.items()}
        own = {
            name: given.get(fold_name(column_for(name)), given.get(fold_name(name))) for name in encoder.kinds
        }
        absent = [name for name, value in own.items() if value is None]
        if absent and not action_columns(absent):
            self._notify(
                f"A request lacks {listing(map(repr, absent), 3)}, which the policy was fitted with."
            )
        return cells | own


def _for_best(scores: list[float], shared: bool) -> list[float]:
    """As the decider has it, but without NumPy's cost for each call."""
    best = max(scores)
    if shared:
        share = 1 / scores.count(best)
        return [share if score == best else 0.0 for score in scores]
    first = scores.index(best)
    return [float(place == first) for place in range(len(scores))]


def _read_menu(text: bytes, version: int) -> _Menu:
    actions = from_json(text)
    rows = []
    for action in actions:
        try:
            present_cells(action.get("features") or ())
            rows.append(action_features(action, version))
        except InputError as error:
            raise InputError(f"The action {action['id']!r}: {error}") from None
    ids = tuple(action["id"] for action in actions)
    offered = own_actions(feature_rows(rows))
    return _Menu(ids, tuple(map(tidy, ids)), offered, sum(map(len, rows)), any(len(row) > 1 for row in rows))
