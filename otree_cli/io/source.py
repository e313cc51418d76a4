"""Rows in a file or a DataFrame."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from otree_cli.core.errors import InputError
from otree_cli.io.reading import new_dialect, read_chunks
from otree_cli.io.table import Dialect, Table, from_frame
from otree_cli.io.text import check_file


def is_frame(X: Any) -> bool:
    return hasattr(X, "iloc") and hasattr(X, "columns")


@dataclass(frozen=True)
class Input:
    """Rows in a file or a DataFrame, which can be read more than once."""

    origin: Any
    decimal: str | None = None
    comma_expected: bool = False
    """Whether earlier files of this user's had decimal commas, which casts doubt on `8.250`."""

    def __post_init__(self) -> None:
        if not is_frame(self.origin) and not isinstance(self.origin, str | os.PathLike):
            raise InputError(f"Give a file's path or a pandas DataFrame, not a {type(self.origin).__name__}.")

    @property
    def path(self) -> Path | None:
        return None if is_frame(self.origin) else Path(self.origin).expanduser()

    @property
    def size(self) -> int:
        if self.path is None:
            return 0
        check_file(self.path)
        return self.path.stat().st_size

    def new_dialect(self) -> Dialect:
        return replace(new_dialect(self.decimal), comma_seen=self.comma_expected and self.decimal is None)

    def chunks(self, dialect: Dialect | None = None) -> Iterator[Table]:
        dialect = dialect or self.new_dialect()
        if self.path:
            return read_chunks(self.path, dialect)
        if not len(self.origin):
            raise InputError("The DataFrame has no rows.")
        table = from_frame(self.origin)
        table.dialect.decimal = dialect.decimal
        return iter([table])
