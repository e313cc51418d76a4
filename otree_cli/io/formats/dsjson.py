"""Vowpal Wabbit's dsjson: one event a line, with shared features in `c` and the actions in `c._multi`."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from otree_cli.core.arrays import TEXT, ActionFeatures, SparseRows
from otree_cli.core.errors import InputError
from otree_cli.core.limits import LARGEST_NUMBER, MAX_NESTING, MAX_ROW_ACTIONS, check_limit
from otree_cli.io.formats.vw_parser import OLD_NAMES, SPACE_BITS
from otree_cli.io.formats.vw_tokens import HASH_FACTOR
from otree_cli.io.nested import Words
from otree_cli.io.spelling import encodable
from otree_cli.io.table import Dialect, FormatFacts, Table
from otree_cli.io.text import read_blocks

WEIGHT = "weight"
"""The column that undoes `pdrop`, the chance that an event was not logged."""
_FACTS = FormatFacts({"weight": WEIGHT}, unit_or_time=("Timestamp",))
_SEPARATORS = dict.fromkeys([*range(33), ord(":"), ord("|")], "_")
"""The characters that end a name in Vowpal Wabbit text, each mapped to `_`."""
_TOO_DEEP = f"the JSON is nested past the limit of {MAX_NESTING} levels"
Feature = tuple[int, float]
Json = dict[str, Any]


class Event(NamedTuple):
    label: list[float]
    """The action, cost, propensity and weight."""
    id: str
    time: str
    context: list[Feature]
    actions: list[list[Feature]]
    tags: list[str]


def is_event(line: str) -> bool:
    return '"_multi"' in line and bool(re.search(r'"c"\s*:\s*\{', line))


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    notices: dict[str, str] = {}
    for block in read_blocks(path, dialect.encoding):
        events = {}
        for number, line in enumerate(block.lines(), block.first_line):
            if not line.strip():
                continue
            if event := read_event(line, f"{path}, line {number}", dialect.old_hashes):
                events[number] = event
            elif not notices and (line.lstrip()[0] == "[" or not is_event(line)):
                notices["skipped"] = (
                    f"Lines that are no event in braces, such as line {number} of {path}, are skipped, as by "
                    "Vowpal Wabbit. A reward on such a line is not joined to its event."
                )
        if not events:
            continue
        block.notices.update(notices)
        labels, ids, times, contexts, actions, tags = zip(*events.values(), strict=True)
        columns = dict(zip(("action", "cost", "propensity", WEIGHT), np.array(labels).T, strict=True))
        columns |= {"tag": np.array(ids, TEXT), "Timestamp": np.array(times, TEXT)}
        counts = np.array(list(map(len, actions)))
        rows = feature_rows([*chain(*actions)])
        offered = ActionFeatures.consecutive(rows, counts, np.array([*chain(*tags)], TEXT))
        lines = np.array(list(events))
        yield block.table(columns, lines, sparse=feature_rows(contexts), actions=offered, facts=_FACTS)


def read_event(line: str, place: str, old_hashes: int) -> Event | None:
    """A line's event, or None if Vowpal Wabbit skips it: a checkpoint, a lone reward, or one so marked."""
    if line.lstrip().startswith("["):
        return None
    try:
        event = (_PLAIN_DECODER if old_hashes >= OLD_NAMES else _DECODER).decode(line)
        if event.get("_skipLearn") or event.get("a") == [] or not event.keys() & {"a", "c"}:
            return None
        context = event["c"]
        if "_slots" in context:
            raise InputError("events with slots, which take several actions, are not supported")
        lists = [value for key, value in context.items() if key == "_multi"] or [context["_multi"]]
        actions = [action for action in chain(*lists) if action is not None]
        check_limit("`_multi`", len(actions), MAX_ROW_ACTIONS, "actions")
        if not 0 <= (dropped := float(event.get("pdrop") or 0)) < 1:
            raise InputError(f"pdrop is {dropped:g}, and must be at least 0 and below 1")
        return Event(
            [*_label(event, actions), 1 / (1 - dropped)],
            encodable(str(event.get("EventId") or "")),
            encodable(str(event.get("Timestamp") or "")),
            event_features(context, old_hashes),
            [event_features(action, old_hashes) for action in actions],
            [encodable(str(action.get("_tag", ""))) for action in actions],
        )
    except RecursionError:
        raise InputError(f"{place}: {_TOO_DEEP}.") from None
    except InputError as error:
        raise InputError(f"{place}: {str(error).rstrip('.')}.") from None
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        cause = f"not a dsjson event, with its actions as objects in c._multi ({error})"
        raise InputError(f"{place}: {cause}.") from None


class _Repeating(Json):
    """An object in which a key comes again. Each of its values is a feature."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self._pairs = pairs

    def items(self) -> Any:
        return self._pairs


def _object(pairs: list[tuple[str, Any]]) -> Json:
    content = dict(pairs)
    return content if len(content) == len(pairs) else _Repeating(pairs)


_DECODER = json.JSONDecoder(object_pairs_hook=_object)
_PLAIN_DECODER = json.JSONDecoder()


def _label(event: Json, actions: list[Json]) -> tuple[float, float, float]:
    """The action's position, the cost and the propensity. The label is the event's, or else an action's."""
    label = _label_parts(event["c"]) | _label_parts(event)
    for position, action in enumerate(actions):
        if "_label" in action and float((parts := _label_parts(action)).get("probability", 0)) > 0:
            if label.get("index", position) != position:
                raise InputError("two actions have a label, but an event can log only one")
            label = parts | {"index": position}
    index, cost, chance = (float(label.get(part, math.nan)) for part in ("index", "cost", "probability"))
    if not actions or (index == index and index not in range(len(actions))):
        raise InputError(f"_labelIndex is {index:g}, and `_multi` has {len(actions)} action(s)")
    return index if chance > 0 else math.nan, cost, chance


def _label_parts(content: Json) -> Json:
    """A label's fields, from keys such as `_label_cost` and from `_label`, which is an object or text."""
    whole = content.get("_label") or {}
    if isinstance(whole, str):
        whole = dict(zip(("action", "cost", "probability"), whole.split(":"), strict=False))
    parts = {key[6:].lstrip("_"): value for key, value in content.items() if key[:6].lower() == "_label"}
    return {key.lower(): value for key, value in (whole | parts).items() if value is not None}


def event_features(content: Json, old_hashes: int, space: str = "", depth: int = 0) -> list[Feature]:
    """An object's hashed features. Objects are namespaces, and strings categories.

    An array of strings, which Vowpal Wabbit refuses, is a set of categories. Other arrays are positional, and
    with `old_hashes` all are. From `OLD_NAMES` on, names keep their separators, and nulls take a position.
    """
    if depth > MAX_NESTING:
        raise InputError(_TOO_DEEP)
    exact = old_hashes < OLD_NAMES
    features: list[Feature] = []
    for key, value in content.items():
        if key == "_text":
            words = re.findall(r"[^ \t]+", str(value or "")) if exact else str(value).split()
            features += [(_index(exact, space, word), 1.0) for word in words]
        elif key.startswith("_"):
            continue
        elif isinstance(value, str):
            features.append(_category(exact, space, key, value))
        elif isinstance(value, dict):
            features += event_features(value, old_hashes, key, depth + 1)
        elif isinstance(value, list | Words) and not old_hashes and _has_only_words(value):
            features += [_category(exact, space, key, word) for word in Words(value)]
        elif isinstance(value, list):
            position = 0
            for item in value:
                inner = item
                if not isinstance(item, dict):
                    inner = {key if isinstance(item, list) else str(position): item}
                features += event_features(inner, old_hashes, key, depth + 1)
                if not exact or not (item is None or item is inner):
                    position += 1
        elif value:
            if not abs(value) <= LARGEST_NUMBER:
                raise InputError(f"the value of {key!r} is not a finite number")
            features.append((_index(exact, space, key), float(value)))
    return features


def _has_only_words(items: Sequence[object]) -> bool:
    """Whether all items that are features are strings. A null, a zero and `false` are no features."""
    return all(isinstance(item, str) or not item for item in items)


def _category(exact: bool, space: str, key: str, value: str) -> Feature:
    index = _index if len(value) < 200 else _index.__wrapped__  # Long texts would fill the memory.
    return index(exact, space, key, value), 1.0


@lru_cache(maxsize=2**16)
def _index(exact: bool, space: str, key: str, *value: str) -> int:
    """The index that the same feature has in multi-line text, so that one policy reads both."""

    def mix(state: int, word: int) -> int:
        product = (state ^ word) * int(HASH_FACTOR) % 2**64
        return product ^ product >> 32

    def words(name: str) -> list[int]:
        data = (name.translate(_SEPARATORS) if exact else name).encode(errors="replace")
        return [int.from_bytes(data[start : start + 8], "little") for start in range(0, len(data) + 1, 8)]

    if exact:  # Vowpal Wabbit's hash passes over the spaces around a key.
        space = space.strip(" ")
        key = key.strip(" ")
    state = reduce(mix, chain(words(space), b"|", *map(words, (key, *value))), 0)
    return state & 0xFFFFFFFF - SPACE_BITS | words(space)[0] & SPACE_BITS


def feature_rows(rows: Sequence[list[Feature]]) -> SparseRows:
    indptr = np.array([0, *accumulate(map(len, rows))], np.int64)
    indices = np.array([index for row in rows for index, _ in row], np.uint32)
    return SparseRows(indptr, indices, np.array([value for row in rows for _, value in row], np.float32))
