"""Nested values, as a program or a request gives them, under flat names such as `user.age` and `vector.0`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from otree_cli.core.errors import InputError
from otree_cli.core.limits import LARGEST_NUMBER, MAX_NESTING

Cells = dict[str, Any]
_NESTED = (Mapping, list, tuple, np.ndarray)


def flatten(objects: Iterable[Mapping[str, object]]) -> Cells:
    """Gaps are left out. A name that comes again is `name#2`."""
    cells: Cells = {}
    repeats: dict[str, int] = {}
    for content in objects:
        _add(cells, repeats, "", content.items(), 0)
    return cells


def _add(
    cells: Cells, repeats: dict[str, int], prefix: str, pairs: Iterable[tuple[Any, Any]], depth: int
) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"The features are nested past the limit of {MAX_NESTING} levels.")
    for key, value in pairs:
        name = f"{prefix}{key}"
        if isinstance(value, str):
            pass
        elif isinstance(value, (float, int, np.number)):
            if value != value:
                continue
            if not -LARGEST_NUMBER <= value <= LARGEST_NUMBER:
                raise InputError(f"{name!r} is infinite, or past {LARGEST_NUMBER:g}.")
        elif value is None:
            continue
        elif isinstance(value, _NESTED):
            inner = value.items() if isinstance(value, Mapping) else enumerate(value)
            _add(cells, repeats, f"{name}.", inner, depth + 1)
            continue
        if name in cells:
            repeats[name] = repeats.get(name, 1) + 1
            name = f"{name}#{repeats[name]}"
        cells[name] = value
