"""The compiled scanner for Vowpal Wabbit's text.

Every scan stops at a line feed, and every line has one, which keeps the scanner inside its buffer.
Positions are unsigned so that the compiler adds no test for negative indices. The usual kind of feature is
read with no loop over its bytes, which spares a mispredicted branch at the end of each name and number.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from otree_cli.core.arrays import Array, Bools, Floats, Ints, Rows
from otree_cli.core.compiling import bare_kernel, kernel, pasted_kernel
from otree_cli.core.instructions import WINDOW, bytes_between, trailing_zeros, word_at
from otree_cli.io.formats.vw_tokens import (
    BAR,
    COLON,
    EIGHT,
    HASH,
    LARGEST,
    LARGEST_USUAL,
    NINE,
    ONE,
    QUOTE,
    SPACE,
    ZERO,
    ends_token,
    low_bytes,
    mix,
    read_digits,
    read_name,
    read_number,
    read_short_decimal,
    spelled_digits,
    spells,
)
from otree_cli.io.text import count_between, line_ends

FINE, BAD_LABEL, BAD_VALUE, NO_BAR, TWO_LOGGED, NO_PROBABILITY = range(6)
TAG_START, TAG_STOP, ACTION_START, ACTION_STOP, LIST_START, LIST_STOP = range(6)
IS_SHARED, TOUCHES_BAR, LINE, BLANKS_BEFORE = range(6, 10)
"""The columns of a line's marks."""
_ACTION, _COST, _PROBABILITY = range(3)
Lines = tuple[Floats, Ints, Rows]
"""Each line's (action, cost, probability), marks and features. Blank lines and comments have no row."""
OLD_NAMES = 2
_SCALED_CATEGORIES = 3
"""These two are values of `Encoder.old_hashes`."""
SPACE_BITS = 0x7F
"""In the multi-line formats, these bits of an index hold the first letter of the feature's namespace."""
ID_SPACE = ord("i")
"""To `thompson`, an action's last feature is its id if it is in such a namespace."""
Space = tuple[Any, float, Any, Any, bool]
"""A namespace's hash and scale, an index's bits from the hash and its others, and if numbers are indices."""

_ROOM_STEP = 2**18
"""Array sizes are rounded up to this, so that freed memory is reused and does not creep up."""
_SHARED = np.frombuffer(b"shared", np.uint8)
_NAN = np.frombuffer(b"nan", np.uint8)
_INF = np.frombuffer(b"inf", np.uint8)
_INFINITY = np.frombuffer(b"infinity", np.uint8)


@pasted_kernel
def _usual_features(text: Array, at: Any, end: Any, rows: Rows, count: Any, space: Space) -> tuple[Any, Any]:
    """Append features such as ` word`, ` height:1.5` and ` 17:0.25`, each after one space.

    Returns the new count, and the position of the first that needs the general way.
    """
    _, indices, values = rows
    namespace, scale, kept, letter, bare_indices = space
    end = min(end, np.uint64(max(len(text) - 2 * WINDOW, 0)))
    while at < end and text[at] == SPACE:
        start = at + ONE
        blanks = bytes_between(text, start, 0, SPACE)
        length = trailing_zeros(blanks)
        others = ~bytes_between(text, start, ZERO, NINE)
        marks = bytes_between(text, start, COLON, COLON) | bytes_between(text, start, BAR, BAR)
        size = trailing_zeros(marks | blanks)
        if (length >= np.uint64(WINDOW)) | (size == np.uint64(0)):
            break
        value = 1.0
        if size != length:
            skip = size + ONE
            value = read_short_decimal(text, start + skip, length - skip, others >> skip)
            if (text[start + size] != COLON) | (value != value):
                break
        if bare_indices and not others & ONE:
            if trailing_zeros(others) != size or size > EIGHT:
                break
            name = read_digits(text, start, size)
        else:
            name = namespace
            place = start
            while size >= EIGHT:
                name = mix(name, word_at(text, place))
                place = place + EIGHT
                size = size - EIGHT
            name = mix(name, low_bytes(word_at(text, place), size))
        indices[count] = (name & kept) | letter
        values[count] = value * scale
        count += ONE
        at = start + length
    return count, at


@pasted_kernel
def _label(text: Array, at: Any, end: Any, label: Floats, marks: Ints, multi_line: bool) -> tuple[int, Any]:
    """Read a line's label, up to the first bar. The logged action is the one with a probability above 0."""
    entries = 0
    costs = 0
    first = at
    while at < end and text[at] != BAR:
        if text[at] <= SPACE:
            at += ONE
            continue
        start = stop = colon = at
        while not ends_token(text[stop]):
            stop += ONE
        if text[start] == QUOTE:
            marks[TAG_START] = start + ONE
            marks[TAG_STOP] = at = stop
            continue
        if spells(text, start, stop, _SHARED):
            marks[IS_SHARED] = 1
            at = stop
            continue
        while colon < stop and text[colon] != COLON:
            colon += ONE
        action, at = read_number(text, start)
        action = action if at == colon and 0 <= action < 1e15 and action % 1 == 0 else -1.0  # Else a name.
        cost = probability = np.nan
        valid = start < colon
        at = colon
        if text[at] == COLON:
            cost, at = read_number(text, at + ONE)
            valid &= cost == cost
            if text[at] == COLON:
                probability, at = read_number(text, at + ONE)
                valid &= probability == probability
        valid &= at == stop
        complete = probability == probability
        touching = text[stop] == BAR
        if touching and not (valid and complete and not label[_PROBABILITY] > 0):
            marks[TAG_START] = start
            marks[TAG_STOP] = stop
        elif not valid:
            return BAD_LABEL, start
        else:
            if complete and probability != 0 and label[_PROBABILITY] > 0:
                return TWO_LOGGED, start
            if complete and probability != 0:
                label[_ACTION] = action
                label[_COST] = cost
                label[_PROBABILITY] = probability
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
    return NO_PROBABILITY if costs > 0 and np.isnan(label[_ACTION]) and not multi_line else FINE, at


@pasted_kernel
def _features(
    text: Array, at: Any, end: Any, rows: Rows, count: Any, multi_line: bool, old_hashes: int
) -> tuple[Any, Any]:
    """Append a line's features. Returns the new count, and `end` or else the position of a fault."""
    _, indices, values = rows
    namespace = mix(np.uint64(0), BAR)
    scale = 1.0
    named = False
    anonymous = np.uint64(0)
    kept = np.uint64(0xFFFFFFFF - SPACE_BITS * multi_line)
    letter = np.uint64(0)
    while at < end:
        if text[at] <= SPACE:
            if abs(scale) * LARGEST_USUAL <= LARGEST:
                space = (namespace, scale, kept, letter, not (named | multi_line))
                count, at = _usual_features(text, at, end, rows, count, space)
            at += np.uint64(at < end)
            continue
        opens_namespace = text[at] == BAR
        start = at + np.uint64(opens_namespace)
        name, at = read_name(text, start, np.uint64(0) if opens_namespace else namespace)
        stop = at
        value = 1.0
        factor = scale
        if not (named | opens_namespace | multi_line) and ZERO <= text[start] <= NINE:
            index, after = read_number(text, start)  # Bare indices are the same features as in svmlight.
            if after == stop and index < 2**32 and index == np.floor(index):
                name = np.uint64(index)
        if text[at] == COLON:
            first = at + ONE
            value, at = read_number(text, first)
            if value != value or not ends_token(text[at]):
                if at != first or opens_namespace or ends_token(text[at]):
                    return count, start
                # `city:Oslo` is a category, whose value may hold more colons.
                name, at = read_name(text, first, name)
                value = 1.0
                factor = scale if old_hashes == _SCALED_CATEGORIES else 1.0
                while text[at] == COLON:
                    name, at = read_name(text, at + ONE, name)
                infinite = spells(text, first, at, _INF) | spells(text, first, at, _INFINITY)
                if infinite | spells(text, first, at, _NAN):
                    return count, start
        if opens_namespace:
            namespace = mix(name, BAR)
            scale = value
            named = start < stop
            anonymous = np.uint64(0)
            letter = np.uint64(text[start] & SPACE_BITS if named & multi_line else 0)
            continue
        if start == stop:
            if old_hashes >= OLD_NAMES:
                name = name + (anonymous << np.uint64(7 * multi_line))
            elif named | multi_line:  # The n-th value with no name is the feature that is named n.
                name = mix(namespace, spelled_digits(anonymous))
            else:
                name = anonymous
            anonymous = anonymous + ONE
        if abs(value * factor) > LARGEST:
            return count, start
        indices[count] = (name & kept) | letter
        values[count] = value * factor
        count += ONE
    return count, end


@register_jitable  # type: ignore[untyped-decorator]
def empty_lines(count: int, text: Array) -> Lines:
    """Room for so many lines, and for the features in this text, each of which comes after a blank."""
    size = count_between(text, 0, SPACE)
    if size > _ROOM_STEP:
        size += -size % _ROOM_STEP
    rows = (np.zeros(count + 1, np.int64), np.empty(size, np.uint32), np.empty(size, np.float32))
    return np.full((count, 3), np.nan), np.zeros((count, 10), np.int32), rows


@bare_kernel
def parse(
    text: Array, ends: Ints, multi_line: bool, old_hashes: int, skip_features: bool, out: Lines
) -> tuple[int, Any, int]:
    """Parse the lines into `out`. Returns a fault code, its position, and the number of rows filled in."""
    labels, marks, features = out
    row = 0
    blanks = 0
    count = np.uint64(0)
    start = np.uint64(0)
    for line in range(len(ends)):
        at = start
        end = np.uint64(ends[line])
        start = end + ONE
        while at < end and text[at] <= SPACE:
            at += ONE
        if at == end or text[at] == HASH:
            blanks += at == end
            continue
        fault, at = _label(text, at, end, labels[row], marks[row], multi_line)
        if fault != FINE:
            return fault, np.int64(at), row
        if not skip_features:
            count, at = _features(text, at, end, features, count, multi_line, old_hashes)
            if at != end:
                return BAD_VALUE, np.int64(at), row
        marks[row, LINE] = line
        marks[row, BLANKS_BEFORE] = blanks
        row += 1
        features[0][row] = count
    return FINE, np.int64(0), row


def take_out(rows: Rows, taken: Bools) -> tuple[Rows, Rows]:
    """The rows that are `taken`, and the rest, which move up within the same arrays."""
    indptr, indices, values = rows
    lengths = np.diff(indptr)
    starts = np.append(0, np.cumsum(lengths[taken]))
    moved = (starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1], np.float32))
    _move_out(rows, taken, moved)
    left = indptr[-1] - starts[-1]
    return moved, (np.append(0, np.cumsum(lengths[~taken])), indices[:left], values[:left])


@bare_kernel
def _move_out(rows: Rows, taken: Bools, out: Rows) -> None:
    indptr, indices, values = rows
    _, taken_indices, taken_values = out
    moved = np.uint64(0)
    for row in range(len(taken)):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            if taken[row]:
                taken_indices[moved] = indices[entry]
                taken_values[moved] = values[entry]
                moved += ONE
            else:
                indices[entry - moved] = indices[entry]
                values[entry - moved] = values[entry]


@kernel
def parse_example(text: Array, multi_line: bool, old_hashes: int) -> tuple[Ints, Ints, Floats, int, int, int]:
    """One example's features, a row a line, for a caller with microseconds to spare.

    Also returns a fault code; its position, or else where any list of actions ends; and how many lines are
    shared, or -1 if one that is not the first is.
    """
    ends = line_ends(text)
    out = empty_lines(len(ends), text)
    fault, at, rows = parse(text, ends, multi_line, old_hashes, False, out)
    _, marks, (indptr, indices, values) = out
    shared = -1 if marks[1:, IS_SHARED].any() else marks[0, IS_SHARED]
    at = at if fault else marks[0, LIST_STOP]
    return indptr[: rows + 1], indices[: indptr[rows]], values[: indptr[rows]], fault, at, shared
