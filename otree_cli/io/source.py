"""Rows in a file or a DataFrame, which can be read more than once."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from otree_cli.core.errors import InputError
from otree_cli.io.reading import new_dialect, read_chunks
from otree_cli.io.table import Table, from_frame

if TYPE_CHECKING:
    from pandas import DataFrame

Origin: TypeAlias = "str | os.PathLike[str] | DataFrame"


def is_frame(X: object) -> bool:
    return hasattr(X, "iloc") and hasattr(X, "columns")


class Input:
    """`comma_expected` says that this user's earlier files had decimal commas, which casts doubt on
    `8.250`.
    """

    def __init__(
        self,
        origin: Origin,
        decimal: str | None = None,
        encoding: str | None = None,
        comma_expected: bool = False,
    ) -> None:
        if not is_frame(origin) and not isinstance(origin, str | os.PathLike):
            raise InputError(f"Give a file's path or a pandas DataFrame, not a {type(origin).__name__}.")
        self.origin = origin if is_frame(origin) else Path(origin).expanduser()
        self.dialect = replace(new_dialect(decimal, encoding), comma_seen=comma_expected and decimal is None)

    @cached_property
    def size(self) -> int:
        return self.origin.stat().st_size if isinstance(self.origin, Path) else 0

    def chunks(self, *, skip_features: bool = False) -> Iterator[Table]:
        if isinstance(self.origin, Path):
            return read_chunks(
                self.origin, replace(self.dialect, skip_features=True) if skip_features else self.dialect
            )
        if not len(self.origin):
            raise InputError("The DataFrame has no rows.")
        return iter([replace(from_frame(self.origin), dialect=self.dialect)])
