"""The compiled scanner for Vowpal Wabbit's single-line `--cb` text.

Every scan stops at a line feed, and every line has one, which keeps the scanner inside its buffer.
Positions are unsigned so that the compiler adds no test for negative indices.
"""

from typing import Any

import numpy as np

from otree_cli.arrays import Array, Floats, Ints
from otree_cli.compiling import inlined, kernel

FINE, BAD_LABEL, BAD_VALUE, NO_BAR, MULTI_LINE, TWO_LOGGED, NO_PROBABILITY = range(7)
HASH_START, HASH_PRIME = np.uint32(2166136261), np.uint32(16777619)  # 32-bit FNV-1a

_SPACE, _HASH, _QUOTE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _COLON, _BAR, _E = b" #'+-.09:|e"
_ONE = np.uint64(1)
_POWERS = 10.0 ** np.arange(309)
_LARGEST = 1e30
_SHARED, _NAN, _INF = (np.frombuffer(word, np.uint8) for word in (b"shared", b"nan", b"inf"))


@inlined
def _ends_token(byte: int) -> bool:
    return (byte <= _SPACE) | (byte == _BAR)


@inlined
def _mix(state: Any, byte: int) -> Any:
    return np.uint32((state ^ np.uint32(byte)) * HASH_PRIME)


@inlined
def _number(text: Array, at: Any) -> tuple[float, Any]:
    """The number that starts here, or NaN, and the position after it."""
    negative = text[at] == _MINUS
    at += np.uint64(negative | (text[at] == _PLUS))
    start, value, exponent = at, 0.0, 0
    while _ZERO <= text[at] <= _NINE:
        value = value * 10.0 + (text[at] - _ZERO)
        at += _ONE
    digits = np.int64(at - start)
    if text[at] == _POINT:
        at += _ONE
        start = at
        while _ZERO <= text[at] <= _NINE:
            value = value * 10.0 + (text[at] - _ZERO)
            at += _ONE
        exponent = -np.int64(at - start)  # type: ignore[assignment]
        digits -= exponent
    if digits > 0 and text[at] | 32 == _E:
        at += _ONE
        sign = -1 if text[at] == _MINUS else 1
        at += np.uint64((text[at] == _MINUS) | (text[at] == _PLUS))
        start, power = at, 0
        while _ZERO <= text[at] <= _NINE:
            power = min(power * 10 + np.int64(text[at]) - _ZERO, 9999)  # type: ignore[assignment]
            at += _ONE
        exponent += sign * power
        digits *= at > start
    scale = _POWERS[min(abs(exponent), 308)]
    value = value / scale if exponent < 0 else value * scale
    if digits == 0 or value > _LARGEST:
        value = np.nan
    return -value if negative else value, at


@kernel
def _spells(text: Array, start: Any, end: Any, word: Array) -> bool:
    if np.int64(end - start) != len(word):
        return False
    matching = 0
    for offset in range(len(word)):
        matching += text[start + np.uint64(offset)] | 32 == word[offset]
    return matching == len(word)


@kernel
def _label(text: Array, at: Any, end: Any, label: Floats, tag: Ints) -> tuple[int, Any]:
    """Read up to the first bar. Of several `action:cost`, the logged one has a probability."""
    costs = 0
    while at < end and text[at] != _BAR:
        if text[at] <= _SPACE:
            at += _ONE
            continue
        start, stop = at, at
        while not _ends_token(text[stop]):
            stop += _ONE
        action, at = _number(text, start)
        cost, probability, parts = np.nan, np.nan, 1
        if text[at] == _COLON:
            (cost, at), parts = _number(text, at + _ONE), 2
            if text[at] == _COLON:
                (probability, at), parts = _number(text, at + _ONE), 3
        valid = at == stop and 0 <= action < 1e15 and action % 1 == 0 and (parts == 1 or cost == cost)
        complete = valid and probability == probability
        if complete:
            if label[0] == label[0]:
                return TWO_LOGGED, start
            label[0], label[1], label[2] = action, cost, probability
        elif text[start] == _QUOTE or text[stop] == _BAR:
            tag[0], tag[1] = start + np.uint64(text[start] == _QUOTE), stop
        elif _spells(text, start, stop, _SHARED):
            return MULTI_LINE, start
        elif not valid or parts == 3:
            return BAD_LABEL, start
        else:
            costs += parts == 2
        at = stop
    if at == end:
        return NO_BAR, at
    return NO_PROBABILITY if costs > 0 and label[0] != label[0] else FINE, at


@kernel
def _features(text: Array, at: Any, end: Any, indices: Ints, values: Floats, count: Any) -> tuple[Any, Any]:
    """Append a line's features. Returns the new count, and `end` or else the position of a fault."""
    namespace, scale, named, anonymous = HASH_START, 1.0, False, 0
    while at < end:
        if text[at] <= _SPACE:
            at += _ONE
            continue
        opens_namespace = text[at] == _BAR
        at += np.uint64(opens_namespace)
        start, name = at, HASH_START if opens_namespace else namespace
        while not (_ends_token(text[at]) | (text[at] == _COLON)):
            name = _mix(name, text[at])
            at += _ONE
        stop, value = at, 1.0
        if not (named | opens_namespace) and text[start] <= _NINE and start < stop:
            index, after = _number(text, start)  # Bare indices are the same features as in svmlight.
            if after == stop and text[start] >= _ZERO and index < 2**32 and index % 1 == 0:
                name = np.uint32(index)
        if text[at] == _COLON:
            first = at + _ONE
            value, at = _number(text, first)
            if value != value or not _ends_token(text[at]):
                if at != first or opens_namespace or _ends_token(text[at]):
                    return count, start
                name, value = _mix(name, _COLON), 1.0  # `city:Oslo` is a category.
                while not _ends_token(text[at]):
                    name = _mix(name, text[at])
                    at += _ONE
                if _spells(text, first, at, _NAN) or _spells(text, first, at, _INF):
                    return count, start
        if opens_namespace:
            namespace, scale, named, anonymous = _mix(name, _BAR), value, start < stop, 0
            continue
        if start == stop:
            name, anonymous = np.uint32(name + np.uint32(anonymous)), anonymous + 1
        if abs(value * scale) > _LARGEST:
            return count, start
        indices[count], values[count] = name, value * scale
        count += _ONE
    return count, end


@kernel
def parse(
    text: Array,
    ends: Ints,
    skip_features: bool,
    labels: Floats,
    tags: Ints,
    lengths: Ints,
    indices: Ints,
    values: Floats,
) -> tuple[int, int, Any]:
    """Fill in each line's (action, cost, probability), tag span and features.

    Blank lines and comments keep a length of -1. Returns a fault code, its line and its position.
    """
    count, start = np.uint64(0), np.uint64(0)
    for line in range(len(ends)):
        at, end = start, np.uint64(ends[line])
        start = end + _ONE
        while at < end and text[at] <= _SPACE:
            at += _ONE
        if at == end or text[at] == _HASH:
            continue
        fault, at = _label(text, at, end, labels[line], tags[line])
        if fault != FINE:
            return fault, line, np.int64(at)
        before = count
        if not skip_features:
            count, at = _features(text, at, end, indices, values, count)
            if at != end:
                return BAD_VALUE, line, np.int64(at)
        lengths[line] = count - before
    return FINE, 0, np.int64(0)
