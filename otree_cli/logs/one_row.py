"""Read one context, given as a mapping, as text or as a request, with no table on the way.

A cell or a list of allowed actions that needs any interpreting goes through the readers of tables.
"""

import functools
import json
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from otree_cli.core.arrays import SparseRows
from otree_cli.core.errors import InputError
from otree_cli.core.log import ActionSet
from otree_cli.features.cells import CellEncoder, one_row_table
from otree_cli.features.encoding import Encoder
from otree_cli.features.growing_encoder import GrowingCellEncoder, GrowingEncoder
from otree_cli.features.selection import Features
from otree_cli.io.formats import vw_parser
from otree_cli.io.formats.dsjson import feature_rows, read_event
from otree_cli.io.formats.request import Request
from otree_cli.io.formats.vw import fault_error, listed_actions, refuse_other_problems, spell_mapping
from otree_cli.io.spelling import tidy
from otree_cli.io.table import with_list_column
from otree_cli.logs.contexts import Contexts, contexts_of, missing_eligibility, with_prices
from otree_cli.logs.eligibility import ActionLists, read_lists, split_actions
from otree_cli.logs.schema import Schema

Context: TypeAlias = Mapping[str, object] | str
Offered: TypeAlias = (
    Sequence[Hashable] | Sequence[Mapping[str, object]] | Mapping[Hashable, Mapping[str, object]] | None
)
"""The allowed actions' names; or with action features, each action's features."""
_Names: TypeAlias = tuple[str, ...] | None
_FIRST = np.zeros(1, np.int64)


class RowReader:
    """Reads one row as a policy's schema says. `row_reader` picks the subclass."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._old_hashes = schema.encoder.old_hashes

    def read(self, context: Any, actions: Any) -> Contexts:
        """Encode the context. The `actions` take the place of any list that the context has."""
        raise NotImplementedError

    def grown(self, context: Any) -> Encoder | None:
        """The encoder extended by the context's new features, or None if there are none or it takes none."""
        return None

    def _parse(self, text: str) -> tuple[SparseRows, int, int]:
        """Parse Vowpal Wabbit text: each line's features, where its action list ends, and shared lines."""
        data = f"{text}\n".encode(errors="replace")
        buffer = np.frombuffer(data, np.uint8)
        parsed = vw_parser.parse_example(buffer, not self._schema.named_actions, self._old_hashes)
        indptr, indices, values, fault, at, shared = parsed
        if fault or at:
            refuse_other_problems("The example", data)
        if fault:
            raise fault_error("The example", data, fault, data.count(b"\n", 0, at), int(at))
        return SparseRows(indptr, indices, values), int(at), shared


class _NamedActionsReader(RowReader):
    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self._every_action = schema.offer(1, len(schema.actions), None)
        self._for_list = functools.lru_cache(2**10)(self._read_list)

    def read(self, context: Any, actions: Any) -> Contexts:
        schema = self._schema
        row, listed = self._encode(context, actions)
        if isinstance(actions, str):
            listed = split_actions(actions.strip(), schema.actions)
        elif actions is not None:
            listed = tuple(tidy(str(action)) for action in actions if action is not None)
        if listed is None:
            contexts = Contexts(row, self._every_action, schema.actions, self._every_action)
        else:
            contexts = self._for_list(listed)._replace(features=row)
        if schema.roles.price_columns and not isinstance(context, str):
            return with_prices(contexts, one_row_table(context), schema)
        return contexts

    def _encode(self, context: Context, actions: Offered) -> tuple[Any, _Names]:
        """The encoded row, and the actions that the context itself lists."""
        raise NotImplementedError

    def _read_list(self, names: tuple[str, ...]) -> Contexts:
        lists = ActionLists([names], _FIRST)
        new = [] if self._schema.catalogue else lists.unknown(self._schema.actions)
        return contexts_of(None, lists, self._schema, None, new)


class _SparseReader(_NamedActionsReader):
    def _encode(self, context: Context, actions: Offered) -> tuple[Any, _Names]:
        encoder = self._schema.encoder
        text = context if isinstance(context, str) else spell_mapping(context)
        rows, list_end, _ = self._parse(text)
        if len(rows.indptr) != 2:
            raise InputError(f"This policy takes one line of Vowpal Wabbit text, not {len(rows)}.")
        listed = tuple(listed_actions(text.encode()[:list_end].decode())) if list_end else None
        return rows if encoder.layout == "hashed" else encoder.encode(Features(1, {}, rows)), listed


class _ColumnsReader(_NamedActionsReader):
    def __init__(self, schema: Schema, cells: CellEncoder | GrowingCellEncoder) -> None:
        super().__init__(schema)
        self._cells = cells

    def _encode(self, context: Context, actions: Offered) -> tuple[Any, _Names]:
        if isinstance(context, str):
            raise InputError("This policy was trained on a table, so a context is a mapping of its columns.")
        row = self._cells.encode(context)
        column = self._schema.roles.eligible
        return row, self._eligible(context, column) if column and actions is None else None

    def _eligible(self, context: Mapping[str, object], column: str) -> _Names:
        if isinstance(cell := context.get(column), str):
            return split_actions(cell.strip(), self._schema.actions)
        table = with_list_column(one_row_table(context, [column]), column)
        header = table.find(column)
        if not header:
            warnings.warn(missing_eligibility(self._schema), stacklevel=7)
        return read_lists(table, header, self._schema.actions).lists[0]


class _GrowingColumnsReader(_ColumnsReader):
    _cells: GrowingCellEncoder

    def grown(self, context: Any) -> Encoder | None:
        return self._cells.grown(context)

    def _encode(self, context: Context, actions: Offered) -> tuple[Any, _Names]:
        if has_features(actions):
            raise InputError("This policy cannot use the actions' own features. Start one with bilinear.")
        return super()._encode(context, actions)


class _OwnActionsReader(RowReader):
    """Reads rows that bring their own actions, for a policy that stores none."""

    def read(self, context: Any, actions: Any) -> Contexts:
        if has_names(actions):
            context = _as_request(context, actions)
        if isinstance(context, Request):
            offered = context.menu.action_set(self._old_hashes)
            row = feature_rows([context.context.hashed(self._old_hashes)])
            return Contexts(row, offered, context.menu.names, offered)
        text = context if isinstance(context, str) else _as_event(context, actions)
        row, features = self._read_event(text) if text.lstrip().startswith("{") else self._read_lines(text)
        offered = ActionSet.of_one_row(features)
        return Contexts(row, offered, _positions(offered.count), offered)

    def _read_event(self, text: str) -> tuple[SparseRows, SparseRows]:
        if (event := read_event(text, "The event", self._old_hashes)) is None:
            raise InputError("The event has no context, or is marked to be skipped.")
        return feature_rows([event.context]), feature_rows(event.actions)

    def _read_lines(self, text: str) -> tuple[SparseRows, SparseRows]:
        rows, _, shared = self._parse(text)
        if shared < 0:
            raise InputError("A shared line must be the first of its example.")
        context = SparseRows(rows.indptr[:2] if shared else np.zeros(2, np.int64), rows.indices, rows.values)
        return context, SparseRows(rows.indptr[shared:], rows.indices, rows.values)


def row_reader(schema: Schema) -> RowReader:
    encoder = schema.encoder
    if not schema.named_actions:
        return _OwnActionsReader(schema)
    if encoder.indices is not None:
        return _SparseReader(schema)
    if isinstance(encoder, GrowingEncoder):
        return _GrowingColumnsReader(schema, GrowingCellEncoder(encoder))
    return _ColumnsReader(schema, CellEncoder(encoder, schema.dialect))


def has_names(actions: Any) -> bool:
    """Whether the `actions` are names, or map names to features, rather than being features alone."""
    return actions is not None and any(not isinstance(action, Mapping) for action in actions)


def has_features(actions: Any) -> bool:
    if isinstance(actions, Mapping):
        return any(actions.values())
    return actions is not None and any(isinstance(action, Mapping) for action in actions)


@functools.cache
def _positions(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _as_request(context: Context, actions: Any) -> Request:
    if isinstance(context, str) or isinstance(actions, str):
        raise InputError("With named actions, the context is a mapping and the actions a list or a mapping.")
    names = tuple(tidy(str(name)) for name in actions)
    if len(set(names)) < len(names):
        raise InputError("An action is named twice.")
    described = actions.values() if isinstance(actions, Mapping) else [None] * len(names)
    if not all(isinstance(features or {}, Mapping) for features in described):
        raise InputError("Each action's features must be a mapping.")
    listed = [
        {"id": name, "features": [features or {}]} for name, features in zip(names, described, strict=True)
    ]
    return Request(json.loads(_as_json({"contextFeatures": [context], "actions": listed})))


def _as_event(context: Mapping[str, object], actions: Sequence[Mapping[str, object]] | None) -> str:
    """One line of dsjson, in which the actions may also be the context's `_multi`."""
    if not (multi := list(actions) if actions else context.get("_multi")):
        raise InputError("This policy keeps no actions. Give `actions`: their names, or each one's features.")
    return _as_json({"c": {**context, "_multi": multi}})


def _as_json(content: object) -> str:
    text = json.dumps(content, default=_plain)
    if "NaN" not in text:  # To pandas and NumPy, that is a gap. A 0 is no feature, and keeps its place.
        return text
    return json.dumps(json.loads(text, parse_constant=lambda word: 0 if word == "NaN" else float(word)))


def _plain(value: Any) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else float(value)
