"""Random streams that depend on names alone, never on the order of work."""

import hashlib
import json
from typing import TypeAlias

import numpy as np

# NumPy promises never to change RandomState's streams; it makes no such promise for Generator.
Random: TypeAlias = np.random.RandomState
RandomState: TypeAlias = int | Random | np.random.Generator | None


def derive_seed(*parts: str | int) -> int:
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:4], "little") >> 1


def stream(*parts: str | int) -> Random:
    return Random(derive_seed(*parts))


def next_seed(random: Random) -> int:
    return int(random.random_sample() * (2**31 - 1))


def as_random(state: RandomState) -> Random:
    """A private stream for a `random_state` argument."""
    if isinstance(state, np.random.Generator):
        return Random(state.integers(2**31 - 1))
    return Random(next_seed(state) if isinstance(state, Random) else state)
