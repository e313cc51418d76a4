"""The steps of the scanner for Vowpal Wabbit's text that read one name or one number."""

from typing import Any

import numpy as np

from otree_cli.core.arrays import Array
from otree_cli.core.compiling import inlined, pasted_kernel
from otree_cli.core.instructions import trailing_zeros, word_at

HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
SPACE, HASH, QUOTE, PLUS, MINUS, POINT, ZERO, NINE, COLON, BAR, _E = b" #'+-.09:|e"
ONE = np.uint64(1)
EIGHT = np.uint64(8)
LARGEST = 1e30
LARGEST_USUAL = 1e8
_POWERS = 10.0 ** np.arange(309)
_TENS = 10 ** np.arange(9, dtype=np.uint64)


@inlined
def ends_token(byte: int) -> bool:
    return (byte <= SPACE) | (byte == BAR)


@inlined
def mix(state: Any, word: Any) -> Any:
    product = (state ^ np.uint64(word)) * HASH_FACTOR
    return product ^ (product >> np.uint64(32))


@inlined
def low_bytes(word: Any, count: Any) -> Any:
    """The first `count` of a word's bytes, from 0 to 7."""
    return word & ((ONE << (count << np.uint64(3))) - ONE)


@inlined
def read_name(text: Array, at: Any, state: Any) -> tuple[Any, Any]:
    """Mix the name that starts here into a hash. Returns that, and the position after the name."""
    word = np.uint64(0)
    shift = np.uint64(0)
    while not (ends_token(text[at]) | (text[at] == COLON)):
        word |= np.uint64(text[at]) << shift
        at = at + ONE
        shift = (shift + EIGHT) & np.uint64(63)
        if not shift:
            state = mix(state, word)
            word = np.uint64(0)
    return mix(state, word), at


@inlined
def read_digits(text: Array, at: Any, count: Any) -> Any:
    """The number that 1 to 8 digits spell."""
    word = (word_at(text, at) & np.uint64(0x0F0F0F0F0F0F0F0F)) << (np.uint64(64) - (count << np.uint64(3)))
    word = (word * np.uint64(10 * 2**8 + 1) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(100 * 2**16 + 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return word * np.uint64(10_000 * 2**32 + 1) >> np.uint64(32)


@inlined
def spelled_digits(number: Any) -> Any:
    """The word that spells a number of up to 7 digits."""
    word = np.uint64(0)
    while number or not word:
        word = (word << EIGHT) | (np.uint64(ZERO) + number % np.uint64(10))
        number = number // np.uint64(10)
    return word


@inlined
def read_short_decimal(text: Array, at: Any, length: Any, non_digits: Any) -> Any:
    """Read a number such as -12.5, with up to 8 digits on each side of the point. Any other text is NaN.

    `non_digits` has a bit for each byte from here on that is no digit.
    """
    negative = np.uint64(text[at] == MINUS)
    at = at + negative
    length = length - negative
    non_digits = non_digits >> negative
    whole = trailing_zeros(non_digits)
    if whole - ONE >= EIGHT:
        return np.nan
    number = np.uint64(text[at] & 15) if whole == ONE else read_digits(text, at, whole)
    places = np.uint64(0)
    if whole != length:
        places = length - whole - ONE
        rest = trailing_zeros(non_digits >> (whole + ONE))
        if (text[at + whole] != POINT) | (rest != places) | (places - ONE >= EIGHT):
            return np.nan
        number = number * _TENS[places] + read_digits(text, at + whole + ONE, places)
    return np.int64(number) * (1 - 2 * np.int64(negative)) / _POWERS[places]


@inlined
def read_number(text: Array, at: Any) -> tuple[float, Any]:
    """The number that starts here, or NaN, and the position after it."""
    negative = text[at] == MINUS
    at += np.uint64(negative | (text[at] == PLUS))
    start = at
    point = np.uint64(0)
    whole = np.uint64(0)
    while True:
        digit = np.uint64(text[at]) - np.uint64(ZERO)
        if digit <= np.uint64(9):
            whole = whole * np.uint64(10) + digit
        elif text[at] == POINT and not point:
            point = at + ONE
        else:
            break
        at += ONE
    digits: Any = np.int64(at - start) - (point > 0)
    exponent: Any = -np.int64(at - point) if point else 0
    value: Any = np.float64(np.int64(whole))
    if digits > 18:  # Too many digits for 64 bits.
        value = 0.0
        for place in range(start, at):
            value = value if text[place] == POINT else value * 10.0 + (text[place] - ZERO)
    if digits > 0 and text[at] | 32 == _E:
        at += ONE
        sign = -1 if text[at] == MINUS else 1
        at += np.uint64((text[at] == MINUS) | (text[at] == PLUS))
        start = at
        power = 0
        while ZERO <= text[at] <= NINE:
            power = min(power * 10 + np.int64(text[at]) - ZERO, 9999)  # type: ignore[assignment]
            at += ONE
        exponent += sign * power
        digits *= at > start
    scale = _POWERS[min(abs(exponent), 308)]
    value = value / scale if exponent < 0 else value * scale
    if digits == 0 or value > LARGEST:
        value = np.nan
    return 0.0 - value if negative else value, at


@pasted_kernel
def spells(text: Array, start: Any, end: Any, word: Array) -> bool:
    """Whether `text[start:end]` is this lower-case word, in any letter case."""
    if np.int64(end - start) != len(word):
        return False
    matching = 0
    for offset in range(len(word)):
        matching += text[start + np.uint64(offset)] | 32 == word[offset]
    return matching == len(word)
