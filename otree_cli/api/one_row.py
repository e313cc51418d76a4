"""`policy.decide` and `policy.learn`: one row, with no table on the way."""

import contextlib
import json
import random
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from otree_cli.api.policy import Context, Offered, Policy, as_label
from otree_cli.core.arrays import TEXT, Bools
from otree_cli.core.errors import InputError, check_number, listing, suggestion
from otree_cli.core.limits import LARGEST_NUMBER, MAX_ACTIONS, MAX_ROW_ACTIONS, check_limit
from otree_cli.core.log import Log
from otree_cli.core.model import StreamingModel
from otree_cli.core.rows import ActionFeatures, Pairs, SparseRows
from otree_cli.features.cells import CellEncoder
from otree_cli.features.selection import Features
from otree_cli.io.formats import vw_parser
from otree_cli.io.formats.dsjson import feature_rows, read_event
from otree_cli.io.formats.vw import fault_error, listed_actions
from otree_cli.io.spelling import match_labels, tidy
from otree_cli.models.linear_tree import LinearTree
from otree_cli.models.shortlist import ShortlistModel

_FIRST = np.zeros(1, np.int64)
_NUMBERS = (float, int, np.number, np.bool_)
_NOTHING: tuple[object, Any] = (object(), None)


class OneRow:
    """Gives what `predict` gives. A cell that needs any interpreting goes through the same reader."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._encoder = policy.encoder
        self._by_position = policy.by_position
        self._lock = (
            threading.Lock() if isinstance(policy.model, StreamingModel) else contextlib.nullcontext()
        )
        self._cells = CellEncoder(policy.encoder, policy.decimal_comma)
        self._latest = _NOTHING  # `learn` is mostly given the text that `decide` has just read.
        self._labels = [as_label(action, policy.label_type) for action in policy.actions]
        self._numbers = {name: number for number, name in enumerate(policy.actions)}
        self._usable = policy.without_rare(None)

    def decide(self, context: Context, actions: Offered, epsilon: float) -> tuple[Hashable, float]:
        features, listed, labels = read = self._read(context, actions)
        self._latest = (context, read) if actions is None and type(context) is str else _NOTHING
        with self._lock:
            allowed = None if listed is None else self._mask(listed)
            chosen = int(
                self._policy.model.decide(
                    features, self._usable if allowed is None else self._policy.without_rare(allowed)
                )[0]
            )
        chance = 1.0
        if epsilon:
            check_number("epsilon", epsilon, 0, 1)
            open_ones = range(len(labels)) if allowed is None else np.flatnonzero(allowed).tolist()
            played = random.choice(open_ones) if random.random() < epsilon else chosen
            chance = epsilon / len(open_ones) + (1 - epsilon) * (played == chosen)
            chosen = played
        return labels[chosen], chance

    def learn(
        self, context: Context, action: Hashable, reward: float, propensity: float, actions: Offered
    ) -> None:
        policy = self._policy
        if isinstance(self._lock, contextlib.nullcontext) or not policy.counts:
            policy.check_streaming()
        if not (isinstance(reward, _NUMBERS) and abs(reward) <= LARGEST_NUMBER and 0 < propensity <= 1):
            raise InputError(
                f"The reward must be a number and the propensity above 0 and at most 1, not {reward!r} "
                f"and {propensity!r}."
            )
        text, read = self._latest
        features, listed, labels = (
            read if context is text and actions is None else self._read(context, actions)
        )
        with self._lock:
            own = labels is not self._labels
            if own and action not in labels:
                raise InputError(f"{action!r} is not one of this row's actions: {listing(labels)}.")
            number = labels.index(action) if own else self._number(action)
            allowed = None if listed is None else self._mask(listed)
            if allowed is not None and not allowed[0, number]:
                raise InputError(f"The action {action!r} is not among those allowed.")
            low, high = policy.reward_range
            net = (reward - (0 if own else policy.prices[number]) - low) / (high - low or 1)
            if isinstance(policy.model, LinearTree) and not -1e-9 <= net <= 1 + 1e-9:
                raise InputError(
                    f"The reward {reward!r} is outside the range that the policy was first fitted on."
                )
            feedback = np.array([number]), np.array([net], np.float64), np.array([propensity], np.float64)
            cast(StreamingModel, policy.model).update(Log(features, *feedback, len(labels), allowed=allowed))
            if not own and policy.counts[number] < _WELL_KNOWN:
                policy.counts = (
                    *policy.counts[:number],
                    policy.counts[number] + 1,
                    *policy.counts[number + 1 :],
                )
                self._usable = policy.without_rare(None)

    def _number(self, action: Hashable) -> int:
        """A new action joins a model that can take one."""
        if type(action) is str and action in self._numbers:
            return self._numbers[action]
        policy = self._policy
        name = tidy(str(action))
        number = self._numbers[name] if name in self._numbers else match_labels([name], policy.actions)[0]
        if number >= 0:
            return number
        if not isinstance(policy.model, ShortlistModel):
            raise InputError(f"{action!r} is no action of this policy. {suggestion(name, policy.actions)}")
        check_limit("The policy", len(policy.actions) + 1, MAX_ACTIONS, "actions")
        policy.actions = (*policy.actions, name)
        policy.prices = (*policy.prices, 0.0)
        policy.counts = (*policy.counts, 0.0)
        self._labels.append(as_label(name, policy.label_type))
        self._numbers[name] = len(self._numbers)
        return self._numbers[name]

    def _mask(self, listed: Sequence[Hashable]) -> Bools:
        names = [str(action).strip() for action in listed]
        mask = np.zeros((1, len(self._labels) + 1), bool)
        known = all(name in self._numbers for name in names)
        mask[
            0, [self._numbers[name] for name in names] if known else match_labels(names, self._policy.actions)
        ] = True
        if not mask[0, :-1].any():
            raise InputError(
                f"None of the policy's actions is allowed. It has {listing(self._policy.actions)}."
            )
        return mask[:, :-1]

    def _read(
        self, context: Context, actions: Any
    ) -> tuple[Any, Sequence[Hashable] | None, Sequence[Hashable]]:
        """The encoded row, the actions that it allows, and the labels of the model's numbers."""
        policy = self._policy
        listed = actions.split("|") if isinstance(actions, str) else actions
        if self._by_position:
            pairs = (
                _pairs_of_text(context) if isinstance(context, str) else _pairs_of_mappings(context, actions)
            )
            return pairs, None, range(pairs.actions.counts[0])
        if self._encoder.indices is not None:
            text = context if isinstance(context, str) else _spell(context)
            rows, list_end, _ = _scan(text, multi_line=False, scale_categories=policy.scale_categories)
            if len(rows.indptr) != 2:
                raise InputError(f"This policy takes one line of Vowpal Wabbit text, not {len(rows)}.")
            listed = (
                listed_actions(text.encode()[:list_end].decode()) if list_end and listed is None else listed
            )
            row = rows if self._encoder.layout == "hashed" else self._encoder.encode(Features(1, {}, rows))
        elif isinstance(context, str):
            raise InputError("This policy was trained on a table, so a context is a mapping of its columns.")
        else:
            row = self._cells.encode(context)
            if listed is None and policy.roles.eligible in context:
                listed = str(context[policy.roles.eligible or ""]).split("|")
        if policy.catalogue is None:
            return row, listed, self._labels
        if not isinstance(listed, Mapping):
            return Pairs(row, policy.catalogue.for_rows(1)), listed, self._labels
        return Pairs(row, policy.catalogue.of_mappings(listed)), None, list(listed)


_WELL_KNOWN = 1000
"""An action's count only decides whether it is too rare to choose, so past this it need not be kept up."""


def _scan(text: str, *, multi_line: bool, scale_categories: bool = False) -> tuple[SparseRows, int, int]:
    data = f"{text}\n".encode(errors="replace")
    indptr, indices, values, fault, at, shared = vw_parser.parse_example(
        np.frombuffer(data, np.uint8), multi_line, scale_categories
    )
    if fault:
        raise fault_error("The example", data, fault, data.count(b"\n", 0, at), int(at))
    return SparseRows(indptr, indices, values), int(at), shared


def _pairs_of_text(text: str) -> Pairs:
    if text.lstrip().startswith("{"):
        if (event := read_event(text, "The event")) is None:
            raise InputError("The event is marked to be skipped.")
        return _pairs(feature_rows([event[3]]), feature_rows(event[4]))
    rows, _, shared = _scan(text, multi_line=True)
    if shared < 0:
        raise InputError("A shared line must be the first of its example.")
    indptr = rows.indptr
    cut = rows.indptr[shared]
    context = SparseRows(
        indptr[:2] if shared else np.zeros(2, np.int64), rows.indices[:cut], rows.values[:cut]
    )
    return _pairs(context, SparseRows(indptr[shared:], rows.indices, rows.values))


def _pairs_of_mappings(
    context: Mapping[str, object], actions: Sequence[Mapping[str, object]] | None
) -> Pairs:
    """As in dsjson, where the actions may also be the context's `_multi`."""
    return _pairs_of_text(
        json.dumps(
            {"c": {**context, "_multi": list(actions) if actions else context.get("_multi", [])}},
            default=float,
        )
    )


def _pairs(context: SparseRows, actions: SparseRows) -> Pairs:
    if not 0 < (count := len(actions)) <= MAX_ROW_ACTIONS:
        raise InputError(f"An example needs from 1 to {MAX_ROW_ACTIONS:,} actions, not {count:,}.")
    return Pairs(context, ActionFeatures(actions, _FIRST, np.array([count]), _NO_TAGS))


_NO_TAGS = np.zeros(0, TEXT)


def _spell(context: Mapping[str, object], space: str = "") -> str:
    """A mapping as Vowpal Wabbit text. A mapping inside it is a namespace."""
    own = (
        f"{name}:{float(v) if isinstance(v, bool) else v}".replace(" ", "_").replace("|", "_")
        for name, v in context.items()
        if not isinstance(v, Mapping) and v is not None
    )
    inner = (_spell(value, name) for name, value in context.items() if isinstance(value, Mapping))
    return " ".join([f"|{space}", *own, *inner])
