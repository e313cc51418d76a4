"""What the columns and the actions of a log are. A schema is fixed before the main pass over the rows."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.core.arrays import ActionFeatures, Bools, Floats, Ints
from otree_cli.core.errors import InputError, listing
from otree_cli.core.log import ActionSet
from otree_cli.features.catalogue import Catalogue
from otree_cli.features.columns import is_formatted
from otree_cli.features.encoding import Encoder
from otree_cli.features.selection import LeftOut
from otree_cli.features.similarity import ActionSimilarity
from otree_cli.features.times import time_of
from otree_cli.io.columns import TidiedName
from otree_cli.io.spelling import fold
from otree_cli.io.table import Dialect, Table
from otree_cli.logs.crossing import Crossing
from otree_cli.logs.eligibility import ActionLists
from otree_cli.logs.event_dates import EventDates
from otree_cli.logs.periods import Periods
from otree_cli.logs.roles import Roles

_TRUTHS = {"True": True, "False": False}
_Cast = Callable[[str], Hashable]
LABEL_TYPES: dict[str, _Cast] = {"text": str, "int": int, "float": float, "bool": _TRUTHS.__getitem__}
LABEL_KINDS = {"i": "int", "u": "int", "f": "float", "b": "bool"}
"""The label type for each kind of NumPy type."""


def label_type_of(labels: Sequence[Hashable]) -> str:
    kinds = (np.asarray(label).dtype.kind if np.isscalar(label) else "O" for label in labels)
    types = {LABEL_KINDS.get(kind, "text") for kind in kinds}
    return types.pop() if len(types) == 1 else "text"


@dataclass(frozen=True)
class AsWritten:
    """What a rule's SQL must know of how its log was written."""

    headers: tuple[tuple[str, str], ...] = ()
    """The names that were tidied, each with its header as typed."""
    formatted: tuple[str, ...] = ()
    """The features that were written as `1,5`, `$3`, `31/01/2025` or the like."""
    singles: tuple[str, ...] = ()
    """The features that had single precision."""

    @classmethod
    def of(cls, table: Table, encoder: Encoder) -> "AsWritten":
        kinds = encoder.kinds
        parsed = [name for name in table.columns if kinds.get(name) in ("number", "answer")]
        parsed += [derived.column for derived in encoder.derived if derived.kind == "date"]
        if (time := time_of(encoder.derived)) and time.column not in parsed:
            parsed.append(time.column)
        return cls(
            tuple((name, name.as_typed) for name in table.columns if isinstance(name, TidiedName)),
            tuple(name for name in parsed if name in table.columns and is_formatted(table, name)),
            tuple(name for name in parsed if name in table.singles),
        )


@dataclass(frozen=True)
class Schema:
    """What a policy keeps of its log's schema, to read later rows in the same way."""

    roles: Roles
    encoder: Encoder
    actions: tuple[str, ...]
    prices: tuple[float, ...]
    label_type: str = "text"
    catalogue: Catalogue | None = None
    named_actions: bool = True
    """Whether an action is the same on every row. If not, each row brings its own, which go by position."""
    decimal_comma: bool = False
    """Whether the log had decimal commas, which casts doubt on `8.250` in a later file."""
    thousands: tuple[tuple[str, bool], ...] = ()
    """The columns that tell how to read `8.250` in a later file, each with whether it is over a thousand."""
    trusted: tuple[str, ...] = ()
    """The features that the user named in --features, which are taken not to leak the outcome."""
    unnamed: bool = False
    """Whether the policy was trained on an array, so that a table's columns are matched by their order."""
    as_written: AsWritten | None = None
    similarity: ActionSimilarity | None = None
    """The features that a service logged for the actions, by which a new action is scored."""

    @property
    def dialect(self) -> Dialect:
        """What a reader of later rows must be told."""
        return Dialect(
            comma_seen=self.decimal_comma,
            thousands={fold(name): shown for name, shown in self.thousands},
            own_actions=not self.named_actions,
            old_hashes=self.encoder.old_hashes,
        )

    @property
    def spelled(self) -> list[str | None]:
        """The columns whose spelling matters, so that `007` must not become 7."""
        texts = (name for name, kind in self.encoder.kinds.items() if kind in ("text", "derived"))
        return [self.roles.eligible, *texts]

    def matched_to(self, table: Table, names: Sequence[str]) -> "Schema":
        """Give the features of a policy from an array these `names`, or else the table's sparse indices."""
        if not self.unnamed:
            return self
        width = self.encoder.width
        if table.sparse is not None:
            return replace(self, encoder=Encoder((), np.arange(width), self.encoder.layout), unnamed=False)
        if len(names) != len(self.encoder.columns):
            raise InputError(
                f"The policy was trained on an array of {width} columns, and {table.source} has {len(names)} "
                f"that may be features: {listing(names)}. Give just the array's, in its order."
            )
        columns = tuple(replace(column, name=names[n]) for n, column in enumerate(self.encoder.columns))
        return replace(self, encoder=replace(self.encoder, columns=columns), unnamed=False)

    def label(self, action: str) -> Hashable:
        """The action's name, in the type that the training log's actions had."""
        try:
            return LABEL_TYPES[self.label_type](action)
        except (ValueError, KeyError):  # An action that came later, and is of another type.
            return action

    @property
    def priced(self) -> bool:
        return any(self.prices) or bool(self.roles.price_columns)

    def offer(
        self, rows: int, count: int, allowed: Bools | None, features: ActionFeatures | None = None
    ) -> ActionSet:
        """The action set for so many rows. Action features are the catalogue's, or else `features`."""
        if features is not None and allowed is not None and allowed.all():
            allowed = None
        return ActionSet(count, allowed, self.catalogue.for_rows(rows) if self.catalogue else features)


@dataclass(frozen=True, kw_only=True)
class LogSchema(Schema):
    """A schema with all that it takes to read one log. Its `actions` are those known at the start."""

    streaming: bool
    closed_by: str | None
    """What fixed the set of actions, as an error names it. With None, new actions join as they come."""
    price_list: Mapping[Hashable, float]
    reward_limits: tuple[float, float]
    """The range outside which a reward is refused. It is infinite unless stated or measured."""
    caps: tuple[float, float] | None
    """Rewards outside these are winsorized."""
    frequencies: "Frequencies"
    left_out: dict[str, LeftOut]
    balance_columns: tuple[str, ...]
    """Columns that are no features, but must not predict the action either."""
    units_return: bool
    """Whether the unit is a feature too, so that a unit's rows teach the policy that decides its others."""
    seeks_copies: bool
    """Whether identical rows may yet turn out to be units."""
    crossing: Crossing | None = None
    event_dates: EventDates | None = None
    periods: Periods | None = None
    """Of a stream whose propensities change with time. A log in memory may have yet to estimate them."""
    barred: tuple[str, ...] = ()
    """Actions that a new policy must not choose, since the log cannot vouch for them on every row."""


class Frequencies:
    """How often each action was logged, among the rows that allow the same actions."""

    def __init__(self) -> None:
        self._counts: dict[object, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    @property
    def actions(self) -> set[str]:
        return set().union(*self._counts.values())

    def add(self, names: Sequence[str], actions: Ints, lists: ActionLists, weights: Floats | None) -> None:
        keys = lists.codes * len(names) + actions
        cells, rows = np.unique(keys, return_counts=True)
        counts = rows if weights is None else np.bincount(np.searchsorted(cells, keys), weights + 1e-12)
        for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
            self._counts[lists.lists[cell // len(names)]][names[cell % len(names)]] += count

    def of(self, names: Sequence[str], actions: Ints, lists: ActionLists) -> Floats:
        """Each row's propensity: its action's share of the rows that allow the same actions."""
        cells, places = np.unique(lists.codes * len(names) + actions, return_inverse=True)
        groups = [self._counts[allowed] for allowed in lists.lists]
        totals = [sum(group.values()) for group in groups]
        pairs = zip(*divmod(cells, len(names)), strict=True)
        shares = [groups[code][names[action]] / totals[code] for code, action in pairs]
        return np.array(shares)[places]
