"""Vowpal Wabbit's dsjson: one event a line, with shared features in `c` and the actions in `c._multi`."""

import functools
import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from otree_cli.core.arrays import TEXT, ActionFeatures, SparseRows, as_rows
from otree_cli.core.errors import InputError
from otree_cli.core.limits import LARGEST_NUMBER, MAX_NESTING, MAX_ROW_ACTIONS, check_limit
from otree_cli.io.formats.vw_parser import HASH_FACTOR, SPACE_BITS
from otree_cli.io.spelling import encodable
from otree_cli.io.table import Dialect, Table
from otree_cli.io.text import read_blocks

WEIGHT = "weight"
"""The column that undoes `pdrop`, the chance that an event was not logged."""
Feature = tuple[int, float]


def is_event(line: str) -> bool:
    return '"_multi"' in line and bool(re.search(r'"c"\s*:\s*\{', line))


class Event(NamedTuple):
    label: list[float]
    """The action, cost, propensity and weight."""
    id: str
    time: str
    context: list[Feature]
    actions: list[list[Feature]]
    tags: list[str]


def read(path: Path, dialect: Dialect) -> Iterator[Table]:
    for block in read_blocks(path, dialect.encoding):
        lines = {number: line for number, line in enumerate(block.lines(), block.first_line) if line.strip()}
        events = {n: event for n, line in lines.items() if (event := read_event(line, f"{path}, line {n}"))}
        if not events:
            continue
        labels, ids, times, contexts, actions, tags = zip(*events.values(), strict=True)
        columns = dict(zip(("action", "cost", "propensity", WEIGHT), np.array(labels).T, strict=True))
        columns |= {"tag": np.array(ids, TEXT), "Timestamp": np.array(times, TEXT)}
        counts = np.array([len(own) for own in actions])
        rows = feature_rows([*chain(*actions)])
        own = ActionFeatures(rows, np.cumsum(counts) - counts, counts, np.array([*chain(*tags)], TEXT))
        yield block.table(columns, np.array(list(events)), sparse=feature_rows(contexts), actions=own)


def read_event(line: str, place: str) -> Event | None:
    try:
        event = json.loads(line)
        if event.get("_skipLearn") or event.get("a") == []:
            return None
        if "_slots" in event["c"]:
            raise InputError("events with slots, which take several actions, are not supported")
        actions = event["c"]["_multi"]
        keys = {key.lower(): value for key, value in event.items()}
        check_limit("`_multi`", len(actions), MAX_ROW_ACTIONS, "actions")
        index = float(keys.get("_labelindex", math.nan))
        cost = float(keys.get("_label_cost", math.nan))
        chance = float(keys.get("_label_probability", math.nan))
        if not actions or (index == index and index not in range(len(actions))):
            raise InputError(f"_labelIndex is {index:g}, and `_multi` has {len(actions)} action(s)")
        if not 0 <= (dropped := float(keys.get("pdrop", 0))) < 1:
            raise InputError(f"pdrop is {dropped:g}, and must be at least 0 and below 1")
        return Event(
            [index if chance > 0 else math.nan, cost, chance, 1 / (1 - dropped)],
            encodable(str(event.get("EventId", ""))),
            encodable(str(event.get("Timestamp", ""))),
            event_features(event["c"]),
            [event_features(action) for action in actions],
            [encodable(str(action.get("_tag", ""))) for action in actions],
        )
    except RecursionError:
        raise InputError(f"{place}: the JSON is nested past the limit of {MAX_NESTING} levels.") from None
    except InputError as error:
        raise InputError(f"{place}: {str(error).rstrip('.')}.") from None
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        cause = f"not a dsjson event, with its actions as objects in c._multi ({error})"
        raise InputError(f"{place}: {cause}.") from None


def event_features(content: dict[str, Any], space: str = "", depth: int = 0) -> list[Feature]:
    """Objects are namespaces, strings categories, `true` an indicator, and arrays of numbers positional."""
    if depth > MAX_NESTING:
        raise RecursionError
    found: list[Feature] = []
    for key, value in content.items():
        if key.startswith("_"):
            found += [(_index(space, word), 1.0) for word in value.split()] if key == "_text" else []
        elif isinstance(value, str):
            found.append((_index(space, key, value), 1.0))
        elif isinstance(value, dict):
            found += event_features(value, key, depth + 1)
        elif isinstance(value, list):
            for position, item in enumerate(value):
                name = key if isinstance(item, list) else str(position)
                found += event_features(item if isinstance(item, dict) else {name: item}, key, depth + 1)
        elif value:
            if not abs(value) <= LARGEST_NUMBER:
                raise InputError(f"the value of {key!r} is not a finite number")
            found.append((_index(space, key), float(value)))
    return found


@functools.lru_cache(maxsize=2**16)
def _index(space: str, *names: str) -> int:
    """The index that the same feature has in multi-line text, so that one policy reads both."""

    def mix(state: int, word: int) -> int:
        product = (state ^ word) * int(HASH_FACTOR) % 2**64
        return product ^ product >> 32

    def words(name: str) -> list[int]:
        data = name.encode(errors="replace")
        return [int.from_bytes(data[start : start + 8], "little") for start in range(0, len(data) + 1, 8)]

    state = functools.reduce(mix, chain(words(space), b"|", *map(words, names)), 0)
    return state & 0xFFFFFFFF - SPACE_BITS | words(space)[0] & SPACE_BITS


def feature_rows(rows: Sequence[list[Feature]]) -> SparseRows:
    cells = np.array([cell for row in rows for cell in row]).reshape(-1, 2)
    return as_rows(SparseRows(np.cumsum([0, *map(len, rows)]), cells[:, 0], cells[:, 1]))
