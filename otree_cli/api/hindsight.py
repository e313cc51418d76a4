"""How a stream that went by its first rows, and was wrong, starts again."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from otree_cli.io.table import Table


@dataclass
class Hindsight:
    """What a stream found out too late, and knows on its next try."""

    guess: bool = True
    """Whether the first rows may be trusted to show all actions and the range of the rewards."""
    unit: str | None = None
    late_rows: list[Table] = field(default_factory=list)
    """Rows that show what a column holds, where the first rows did not."""
    in_memory: bool = False


class RestartError(Exception):
    """A stream has added to its hindsight, and must start again."""


Result = TypeVar("Result")


def restarting(work: Callable[[Hindsight], Result]) -> Result:
    """A stream goes by its first rows. If later ones prove it wrong, it starts again, knowing better."""
    hindsight = Hindsight()
    while True:
        with contextlib.suppress(RestartError):
            return work(hindsight)
