"""The one flattener: nested values under flat names, such as `user.age` and `vector.0`.

A file, a single row and a request all go through it, so a feature has one name in each.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from otree_cli.core.errors import InputError
from otree_cli.core.limits import LARGEST_NUMBER, MAX_NESTING

Cells: TypeAlias = dict[str, Any]
Pairs: TypeAlias = Iterable[tuple[Any, Any]]
LISTS = (list, tuple, np.ndarray)
_PLAIN = frozenset({str, float, int, bool})


def members_of(name: str, value: object) -> Pairs | None:
    """The keys and values of a mapping, or the positions and items of a list. None for any other value."""
    if isinstance(value, (dict, Mapping)):  # The first is much quicker to test.
        return value.items()
    return enumerate(value) if isinstance(value, LISTS) else None


def flatten(
    pairs: Pairs, members: Callable[[str, Any], Pairs | None] = members_of, prefix: str = "", depth: int = 0
) -> list[tuple[str, Any]]:
    """Each innermost value, with its path as a name. `members` says what is inside a named value."""
    if depth > MAX_NESTING:
        raise InputError(f"The features are nested past the limit of {MAX_NESTING} levels.")
    flat = []
    for key, value in pairs:
        name = f"{prefix}{key}"
        if type(value) in _PLAIN or (inner := members(name, value)) is None:
            flat.append((name, value))
        else:
            flat += flatten(inner, members, f"{name}.", depth + 1)
    return flat


def present_cells(objects: Iterable[Mapping[str, object]]) -> Cells:
    """The flat values of some objects, without the missing ones. A name that comes again is `name#2`."""
    cells: Cells = {}
    repeats: dict[str, int] = {}
    for content in objects:
        for name, value in flatten(content.items()):
            if type(value) is not str and isinstance(value, (float, int, np.number)):
                if value != value:
                    continue
                if not -LARGEST_NUMBER <= value <= LARGEST_NUMBER:
                    raise InputError(f"{name!r} is infinite, or past {LARGEST_NUMBER:g}.")
            elif value is None:
                continue
            if name in cells:
                repeats[name] = repeats.get(name, 1) + 1
                name = f"{name}#{repeats[name]}"
            cells[name] = value
    return cells
