"""The compiled scanner for Vowpal Wabbit's text.

Every scan stops at a line feed, and every line has one, which keeps the scanner inside its buffer.
Positions are unsigned so that the compiler adds no test for negative indices. The usual kind of feature is
read with no loop over its bytes, which spares a mispredicted branch at the end of each name and number.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from otree_cli.core.arrays import Array, Bools, Floats, Ints, Rows
from otree_cli.core.compiling import bare_kernel, inlined, kernel, pasted_kernel
from otree_cli.core.instructions import WINDOW, bytes_between, trailing_zeros, word_at
from otree_cli.io.text import line_ends

FINE, BAD_LABEL, BAD_VALUE, NO_BAR, TWO_LOGGED, NO_PROBABILITY = range(6)
TAG_START, TAG_STOP, ACTION_START, ACTION_STOP, LIST_START, LIST_STOP = range(6)
IS_SHARED, TOUCHES_BAR, LINE, BLANKS_BEFORE = range(6, 10)
"""The places of a line's marks."""
Lines = tuple[Floats, Ints, Rows]
"""Each line's (action, cost, probability), marks and features. Blank lines and comments have no row."""
SPACE_BITS = 0x7F
"""In the multi-line formats, these bits of an index hold the first letter of the feature's namespace."""
Space = tuple[Any, float, Any, Any, bool]
"""A namespace's hash and scale, an index's bits from the hash and its others, and if numbers are indices."""
HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)

_SPACE, _HASH, _QUOTE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _COLON, _BAR, _E = b" #'+-.09:|e"
_ONE = np.uint64(1)
_EIGHT = np.uint64(8)
_POWERS = 10.0 ** np.arange(309)
_TENS = 10 ** np.arange(9, dtype=np.uint64)
_LARGEST = 1e30
_LARGEST_USUAL = 1e8
_SHARED = np.frombuffer(b"shared", np.uint8)
_NAN = np.frombuffer(b"nan", np.uint8)
_INF = np.frombuffer(b"inf", np.uint8)
_INFINITY = np.frombuffer(b"infinity", np.uint8)


@inlined
def _ends_token(byte: int) -> bool:
    return (byte <= _SPACE) | (byte == _BAR)


@inlined
def _mix(state: Any, word: Any) -> Any:
    product = (state ^ np.uint64(word)) * HASH_FACTOR
    return product ^ (product >> np.uint64(32))


@inlined
def _low_bytes(word: Any, count: Any) -> Any:
    """The first `count` of a word's bytes, from 0 to 7."""
    return word & ((_ONE << (count << np.uint64(3))) - _ONE)


@inlined
def _name(text: Array, at: Any, state: Any) -> tuple[Any, Any]:
    """Mix the name that starts here into a hash. Returns that, and the position after the name."""
    word = np.uint64(0)
    shift = np.uint64(0)
    while not (_ends_token(text[at]) | (text[at] == _COLON)):
        word |= np.uint64(text[at]) << shift
        at = at + _ONE
        shift = (shift + _EIGHT) & np.uint64(63)
        if not shift:
            state = _mix(state, word)
            word = np.uint64(0)
    return _mix(state, word), at


@inlined
def _digits(text: Array, at: Any, count: Any) -> Any:
    """The number that 1 to 8 digits spell."""
    word = (word_at(text, at) & np.uint64(0x0F0F0F0F0F0F0F0F)) << (np.uint64(64) - (count << np.uint64(3)))
    word = (word * np.uint64(10 * 2**8 + 1) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(100 * 2**16 + 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return word * np.uint64(10_000 * 2**32 + 1) >> np.uint64(32)


@inlined
def _usual_value(text: Array, at: Any, length: Any, others: Any) -> Any:
    """A number such as -12.5, with up to 8 digits on each side of the point; and for any other text, NaN.

    `others` has a bit for each byte from here on that is no digit.
    """
    negative = np.uint64(text[at] == _MINUS)
    at = at + negative
    length = length - negative
    others = others >> negative
    whole = trailing_zeros(others)
    if whole - _ONE >= _EIGHT:
        return np.nan
    number = np.uint64(text[at] & 15) if whole == _ONE else _digits(text, at, whole)
    places = np.uint64(0)
    if whole != length:
        places = length - whole - _ONE
        rest = trailing_zeros(others >> (whole + _ONE))
        if (text[at + whole] != _POINT) | (rest != places) | (places - _ONE >= _EIGHT):
            return np.nan
        number = number * _TENS[places] + _digits(text, at + whole + _ONE, places)
    return np.int64(number) * (1 - 2 * np.int64(negative)) / _POWERS[places]


@pasted_kernel
def _usual_features(text: Array, at: Any, end: Any, rows: Rows, count: Any, space: Space) -> tuple[Any, Any]:
    """Append features such as ` word`, ` height:1.5` and ` 17:0.25`, each after one space.

    Returns the new count, and the position of the first that needs the general way.
    """
    _, indices, values = rows
    namespace, scale, kept, letter, bare_indices = space
    end = min(end, np.uint64(max(len(text) - 2 * WINDOW, 0)))
    while at < end and text[at] == _SPACE:
        start = at + _ONE
        blanks = bytes_between(text, start, 0, _SPACE)
        length = trailing_zeros(blanks)
        others = ~bytes_between(text, start, _ZERO, _NINE)
        marks = bytes_between(text, start, _COLON, _COLON) | bytes_between(text, start, _BAR, _BAR)
        size = trailing_zeros(marks | blanks)
        if (length >= np.uint64(WINDOW)) | (size == np.uint64(0)):
            break
        value = 1.0
        if size != length:
            skip = size + _ONE
            value = _usual_value(text, start + skip, length - skip, others >> skip)
            if (text[start + size] != _COLON) | (value != value):
                break
        if bare_indices and not others & _ONE:
            if trailing_zeros(others) != size or size > _EIGHT:
                break
            name = _digits(text, start, size)
        else:
            name = namespace
            place = start
            while size >= _EIGHT:
                name = _mix(name, word_at(text, place))
                place = place + _EIGHT
                size = size - _EIGHT
            name = _mix(name, _low_bytes(word_at(text, place), size))
        indices[count] = (name & kept) | letter
        values[count] = value * scale
        count += _ONE
        at = start + length
    return count, at


@inlined
def _number(text: Array, at: Any) -> tuple[float, Any]:
    """The number that starts here, or NaN, and the position after it."""
    negative = text[at] == _MINUS
    at += np.uint64(negative | (text[at] == _PLUS))
    start = at
    point = np.uint64(0)
    whole = np.uint64(0)
    while True:
        digit = np.uint64(text[at]) - np.uint64(_ZERO)
        if digit <= np.uint64(9):
            whole = whole * np.uint64(10) + digit
        elif text[at] == _POINT and not point:
            point = at + _ONE
        else:
            break
        at += _ONE
    digits: Any = np.int64(at - start) - (point > 0)
    exponent: Any = -np.int64(at - point) if point else 0
    value: Any = np.float64(np.int64(whole))
    if digits > 18:  # Too many digits for 64 bits.
        value = 0.0
        for place in range(start, at):
            value = value if text[place] == _POINT else value * 10.0 + (text[place] - _ZERO)
    if digits > 0 and text[at] | 32 == _E:
        at += _ONE
        sign = -1 if text[at] == _MINUS else 1
        at += np.uint64((text[at] == _MINUS) | (text[at] == _PLUS))
        start = at
        power = 0
        while _ZERO <= text[at] <= _NINE:
            power = min(power * 10 + np.int64(text[at]) - _ZERO, 9999)  # type: ignore[assignment]
            at += _ONE
        exponent += sign * power
        digits *= at > start
    scale = _POWERS[min(abs(exponent), 308)]
    value = value / scale if exponent < 0 else value * scale
    if digits == 0 or value > _LARGEST:
        value = np.nan
    return 0.0 - value if negative else value, at


@pasted_kernel
def _spells(text: Array, start: Any, end: Any, word: Array) -> bool:
    if np.int64(end - start) != len(word):
        return False
    matching = 0
    for offset in range(len(word)):
        matching += text[start + np.uint64(offset)] | 32 == word[offset]
    return matching == len(word)


@pasted_kernel
def _label(text: Array, at: Any, end: Any, label: Floats, marks: Ints, multi_line: bool) -> tuple[int, Any]:
    """Read up to the first bar. Of the actions there, the logged one has a probability above 0."""
    entries = 0
    costs = 0
    first = at
    while at < end and text[at] != _BAR:
        if text[at] <= _SPACE:
            at += _ONE
            continue
        start = stop = colon = at
        while not _ends_token(text[stop]):
            stop += _ONE
        if text[start] == _QUOTE:
            marks[TAG_START] = start + _ONE
            marks[TAG_STOP] = at = stop
            continue
        if _spells(text, start, stop, _SHARED):
            marks[IS_SHARED] = 1
            at = stop
            continue
        while colon < stop and text[colon] != _COLON:
            colon += _ONE
        action, at = _number(text, start)
        action = action if at == colon and 0 <= action < 1e15 and action % 1 == 0 else -1.0  # Else a name.
        cost = probability = np.nan
        valid = start < colon
        at = colon
        if text[at] == _COLON:
            cost, at = _number(text, at + _ONE)
            valid &= cost == cost
            if text[at] == _COLON:
                probability, at = _number(text, at + _ONE)
                valid &= probability == probability
        valid &= at == stop
        complete = probability == probability
        touching = text[stop] == _BAR
        if touching and not (valid and complete and not label[2] > 0):
            marks[TAG_START] = start
            marks[TAG_STOP] = stop
        elif not valid:
            return BAD_LABEL, start
        else:
            if complete and probability != 0 and label[2] > 0:
                return TWO_LOGGED, start
            if complete and (probability != 0 or not (multi_line or label[2] > 0)):
                label[0] = action
                label[1] = cost
                label[2] = probability
                marks[ACTION_START] = start
                marks[ACTION_STOP] = colon
                marks[TOUCHES_BAR] = touching
            entries += 1
            costs += cost == cost and not complete
            if entries > 1 or not complete:
                marks[LIST_START] = first
                marks[LIST_STOP] = stop
        at = stop
    if at == end:
        return NO_BAR, at
    return NO_PROBABILITY if costs > 0 and label[0] != label[0] and not multi_line else FINE, at


@pasted_kernel
def _features(
    text: Array, at: Any, end: Any, rows: Rows, count: Any, multi_line: bool, scale_categories: bool
) -> tuple[Any, Any]:
    """Append a line's features. Returns the new count, and `end` or else the position of a fault."""
    _, indices, values = rows
    namespace = _mix(np.uint64(0), _BAR)
    scale = 1.0
    named = False
    anonymous = np.uint64(0)
    kept = np.uint64(0xFFFFFFFF - SPACE_BITS * multi_line)
    letter = np.uint64(0)
    while at < end:
        if text[at] <= _SPACE:
            if abs(scale) * _LARGEST_USUAL <= _LARGEST:
                space = (namespace, scale, kept, letter, not (named | multi_line))
                count, at = _usual_features(text, at, end, rows, count, space)
            at += np.uint64(at < end)
            continue
        opens_namespace = text[at] == _BAR
        start = at + np.uint64(opens_namespace)
        name, at = _name(text, start, np.uint64(0) if opens_namespace else namespace)
        stop = at
        value = 1.0
        factor = scale
        if not (named | opens_namespace | multi_line) and _ZERO <= text[start] <= _NINE:
            index, after = _number(text, start)  # Bare indices are the same features as in svmlight.
            if after == stop and index < 2**32 and index == np.floor(index):
                name = np.uint64(index)
        if text[at] == _COLON:
            first = at + _ONE
            value, at = _number(text, first)
            if value != value or not _ends_token(text[at]):
                if at != first or opens_namespace or _ends_token(text[at]):
                    return count, start
                # `city:Oslo` is a category, whose value may hold more colons.
                name, at = _name(text, first, name)
                value = 1.0
                factor = scale if scale_categories else 1.0
                while text[at] == _COLON:
                    name, at = _name(text, at + _ONE, name)
                infinite = _spells(text, first, at, _INF) | _spells(text, first, at, _INFINITY)
                if infinite | _spells(text, first, at, _NAN):
                    return count, start
        if opens_namespace:
            namespace = _mix(name, _BAR)
            scale = value
            named = start < stop
            anonymous = np.uint64(0)
            letter = np.uint64(text[start] & SPACE_BITS if named & multi_line else 0)
            continue
        if start == stop:
            name = name + (anonymous << np.uint64(7 * multi_line))
            anonymous = anonymous + _ONE
        if abs(value * factor) > _LARGEST:
            return count, start
        indices[count] = (name & kept) | letter
        values[count] = value * factor
        count += _ONE
    return count, end


@register_jitable  # type: ignore[untyped-decorator]
def empty_lines(count: int, size: int) -> Lines:
    """Room for so many lines, and for the features in so many bytes. A feature takes two bytes at least."""
    rows = (np.zeros(count + 1, np.int64), np.empty(size // 2, np.uint32), np.empty(size // 2, np.float32))
    return np.full((count, 3), np.nan), np.zeros((count, 10), np.int32), rows


@bare_kernel
def parse(
    text: Array, ends: Ints, multi_line: bool, scale_categories: bool, skip_features: bool, out: Lines
) -> tuple[int, Any, int]:
    """Returns a fault code, its position, and the number of rows that were filled in."""
    labels, marks, features = out
    row = 0
    blanks = 0
    count = np.uint64(0)
    start = np.uint64(0)
    for line in range(len(ends)):
        at = start
        end = np.uint64(ends[line])
        start = end + _ONE
        while at < end and text[at] <= _SPACE:
            at += _ONE
        if at == end or text[at] == _HASH:
            blanks += at == end
            continue
        fault, at = _label(text, at, end, labels[row], marks[row], multi_line)
        if fault != FINE:
            return fault, np.int64(at), row
        if not skip_features:
            count, at = _features(text, at, end, features, count, multi_line, scale_categories)
            if at != end:
                return BAD_VALUE, np.int64(at), row
        marks[row, LINE] = line
        marks[row, BLANKS_BEFORE] = blanks
        row += 1
        features[0][row] = count
    return FINE, np.int64(0), row


@kernel
def take_out(rows: Rows, taken: Bools) -> tuple[Rows, Rows]:
    """The rows that are `taken`, and the rest, which move up within the same arrays."""
    indptr, indices, values = rows
    lengths = np.diff(indptr)
    starts = np.append(0, np.cumsum(lengths[taken]))
    apart = (starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.float32))
    moved = np.uint64(0)
    for row in range(len(taken)):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            if taken[row]:
                apart[1][moved] = indices[entry]
                apart[2][moved] = values[entry]
                moved += _ONE
            else:
                indices[entry - moved] = indices[entry]
                values[entry - moved] = values[entry]
    left = indptr[-1] - starts[-1]
    return apart, (np.append(0, np.cumsum(lengths[~taken])), indices[:left], values[:left])


@kernel
def parse_example(text: Array, multi_line: bool, scale: bool) -> tuple[Ints, Ints, Floats, int, int, int]:
    """One example's features, a row a line, for a caller with microseconds to spare.

    Also returns a fault code; its position, or else where any list of actions ends; and how many lines are
    shared, or -1 if one that is not the first is.
    """
    ends = line_ends(text)
    out = empty_lines(len(ends), len(text))
    fault, at, rows = parse(text, ends, multi_line, scale, False, out)
    _, marks, (indptr, indices, values) = out
    shared = -1 if marks[1:, IS_SHARED].any() else marks[0, IS_SHARED]
    at = at if fault else marks[0, LIST_STOP]
    return indptr[: rows + 1], indices[: indptr[rows]], values[: indptr[rows]], fault, at, shared
