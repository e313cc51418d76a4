"""The one flattener: nested values under flat names, such as `user.age` and `vector.0`.

A file, a single row and a request all go through it, so a feature has one name in each. A list of words is
one value, a set.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Self, TypeAlias, TypeGuard

import numpy as np

from otree_cli.core.errors import InputError
from otree_cli.core.limits import LARGEST_NUMBER, MAX_NESTING
from otree_cli.io.columns import TypedNumber
from otree_cli.io.table import GAPS

Cells: TypeAlias = dict[str, Any]
Pairs: TypeAlias = Iterable[tuple[Any, Any]]
Members: TypeAlias = Callable[[str, Any], Pairs | None]
LISTS = (list, tuple, np.ndarray)
SETS = (set, frozenset)
_POSITION = re.compile(r"\.\d+$")
_PLAIN = frozenset({str, float, int, bool})
_TEXT = frozenset({str})


class Words(tuple[str, ...]):
    """A list of words as a set: its distinct words, sorted, without the blank ones."""

    listed: tuple[str, ...]
    """The items in their given order, with "" for a gap, for a policy with features such as `tags.0`."""

    def __new__(cls, items: Iterable[object] = ()) -> Self:
        listed = tuple(item.strip() if isinstance(item, str) else "" for item in items)
        words = super().__new__(cls, sorted(set(listed) - {""}))
        words.listed = listed
        return words


def is_gap(item: object) -> bool:
    """Whether an item of a list is None, NaN or pandas' NA."""
    return not isinstance(item, Collection) and str(item) in GAPS


def is_word_list(value: object) -> TypeGuard[Collection[object]]:
    """Whether a value is a list or set of words, with or without gaps. One of gaps alone may be a vector."""
    if not isinstance(value, LISTS + SETS) or getattr(value, "ndim", 1) == 0:
        return False
    if not all(_is_word(item) or is_gap(item) for item in value):
        return False
    return not len(value) or any(map(_is_word, value))


def _is_word(item: object) -> bool:
    return isinstance(item, str) and type(item) is not TypedNumber


def members_of(name: str, value: object) -> Pairs | None:
    """The keys and values of a mapping, or the positions and items of a list that is not one of words."""
    return None if is_word_list(value) else members_by_position(name, value)


def members_by_position(name: str, value: object) -> Pairs | None:
    """The keys and values of a mapping, or the positions and items of any list. None for other values."""
    if isinstance(value, (dict, Mapping)):  # The first is much quicker to test.
        return value.items()
    return enumerate(value) if isinstance(value, LISTS) else None


def flatten(
    pairs: Pairs, members: Members = members_of, prefix: str = "", depth: int = 0
) -> list[tuple[str, Any]]:
    """Each innermost value, with its path as a name. `members` says what is inside a named value."""
    if depth > MAX_NESTING:
        raise InputError(f"The features are nested past the limit of {MAX_NESTING} levels.")
    flat = []
    for key, value in pairs:
        name = f"{prefix}{key}"
        if type(value) in _PLAIN:
            flat.append((name, value))
        elif (inner := members(name, value)) is not None:
            flat += flatten(inner, members, f"{name}.", depth + 1)
        elif type(value) is not Words and is_word_list(value):
            flat.append((name, Words(sorted(value, key=str) if isinstance(value, SETS) else value)))
        else:
            flat.append((name, value))
    return flat


def without_position(name: str) -> str:
    """The name of the vector that an item such as `vector.0` is in. Any other name stays as it is."""
    return _POSITION.sub("", name)


def too_large(name: str) -> InputError:
    return InputError(f"{name!r} is infinite, or past {LARGEST_NUMBER:g}.")


def present_cells(objects: Iterable[Mapping[str, Any]], members: Members = members_of) -> Cells:
    """The flat values of some objects, without the missing ones. A name that comes again is `name#2`."""
    cells: Cells = {}
    repeats: dict[str, int] = {}
    for content in objects:
        is_flat = _PLAIN.issuperset(map(type, content.values())) and _TEXT.issuperset(map(type, content))
        for name, value in content.items() if is_flat else flatten(content.items(), members):
            kind = type(value)
            if kind is str or (kind is float and -LARGEST_NUMBER <= value <= LARGEST_NUMBER):
                pass
            elif isinstance(value, (float, int, np.number)):
                if value != value:
                    continue
                if not -LARGEST_NUMBER <= value <= LARGEST_NUMBER:
                    raise too_large(name)
            elif value is None or (kind is Words and not value):
                continue
            if name in cells:
                repeats[name] = repeats.get(name, 1) + 1
                name = f"{name}#{repeats[name]}"
            cells[name] = value
    return cells
