"""Open a log, and look at its first rows: which column is which, and how large the whole will be."""

import itertools
from collections.abc import Iterator

from otree_cli.api.hindsight import Hindsight
from otree_cli.api.memory import read_whole
from otree_cli.api.options import LogOptions
from otree_cli.api.policy import Policy
from otree_cli.features.counts import expand, read_weights
from otree_cli.features.roles import lacks_action
from otree_cli.io.source import Input
from otree_cli.io.table import Table


class LogHead:
    """`table` holds the first rows, and `chunks` gives all of them, those too."""

    def __init__(
        self, source: Input, options: LogOptions, earlier: Policy | None, hindsight: Hindsight
    ) -> None:
        self.source = source
        self.options = options
        self.hindsight = hindsight
        self._rest = source.chunks()
        self.table = next(self._rest)
        named = options.action or (earlier.roles.action if earlier else None)
        if lacks_action(self.table, named) and source.name_parts_in(named or "action"):
            self._rest = source.chunks()
            self.table = next(self._rest)
        self.roles = options.roles(self.table, earlier.roles if earlier else None)
        self.totals: Table | None = None
        if (
            (column := self.roles.weight)
            and self.table.sparse is None
            and not (read_weights(self.table, column) % 1).any()
        ):
            whole = read_whole(self.chunks(), source.size)
            self.table = whole
            self._rest = iter(())
            if not (read_weights(whole, column) % 1).any():  # Whole numbers are counts of rows.
                self.totals = whole
                self._rest = self.again()
                self.table = next(self._rest)

    @property
    def rows(self) -> float:
        """In the whole log, at a guess."""
        return len(self.table) * ((self.source.size or 1) / self.table.position if self.table.position else 1)

    def chunks(self) -> Iterator[Table]:
        return itertools.chain([self.table], self._rest)

    def again(self) -> Iterator[Table]:
        """A second reading, for the actions and rewards alone."""
        if self.totals is not None and self.roles.weight:
            return expand(self.totals, self.roles.weight, self.source.size or 1)
        return self.source.chunks(skip_features=True)
