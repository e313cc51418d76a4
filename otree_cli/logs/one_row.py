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
from otree_cli.io.formats.dsjson import feature_rows, read_event
from otree_cli.io.formats.request import Request
from otree_cli.io.formats.vw import listed_actions, parse_example, spell_mapping
from otree_cli.io.lists import with_list_column
from otree_cli.io.spelling import encodable, tidy
from otree_cli.logs.contexts import Contexts, contexts_of, missing_eligibility, with_prices
from otree_cli.logs.eligibility import ActionLists, read_lists, split_actions
from otree_cli.logs.schema import Schema

Context: TypeAlias = Mapping[str, object] | str
Offered: TypeAlias = (
    Sequence[Hashable] | Sequence[Mapping[str, object]] | Mapping[Hashable, Mapping[str, object]] | None
)
"""The allowed actions' names; or with action features, each action's features."""
_Names: TypeAlias = tuple[str, ...] | None
_Cells: TypeAlias = CellEncoder | GrowingCellEncoder
_FIRST = np.zeros(1, np.int64)


class RowReader:
    """Reads one row as a policy's schema says."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._every_action = schema.offer(1, len(schema.actions), None)
        self._for_list = functools.lru_cache(2**10)(self._read_list)
        self._cells = _cell_encoder(schema)

    def read(self, context: Any, actions: Any) -> Contexts:
        """Encode the context. The `actions` take the place of any list that the context has."""
        schema = self._schema
        if not schema.named_actions:
            return _read_own_actions(context, actions, schema.encoder.old_hashes)
        if self._cells is None:
            row, listed = self._read_sparse(context)
        else:
            row, listed = self._read_columns(self._cells, context, actions)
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

    def grown(self, context: Any) -> Encoder | None:
        """The encoder extended by the context's new features, or None if there are none or it takes none."""
        return self._cells.grown(context) if isinstance(self._cells, GrowingCellEncoder) else None

    def _read_list(self, names: tuple[str, ...]) -> Contexts:
        lists = ActionLists([names], _FIRST)
        new = [] if self._schema.catalogue else lists.unknown(self._schema.actions)
        return contexts_of(None, lists, self._schema, None, new)

    def _read_sparse(self, context: Context) -> tuple[Any, _Names]:
        """The encoded row, and the actions that the context itself lists."""
        encoder = self._schema.encoder
        text = context if isinstance(context, str) else spell_mapping(context)
        rows, list_end, _ = parse_example(text, encoder.old_hashes, multi_line=False)
        if len(rows.indptr) != 2:
            raise InputError(f"This policy takes one line of Vowpal Wabbit text, not {len(rows)}.")
        listed = tuple(listed_actions(text.encode()[:list_end].decode())) if list_end else None
        return rows if encoder.layout == "hashed" else encoder.encode(Features(1, {}, rows)), listed

    def _read_columns(self, cells: _Cells, context: Context, actions: Offered) -> tuple[Any, _Names]:
        if isinstance(cells, GrowingCellEncoder) and has_features(actions):
            raise InputError("This policy cannot use the actions' own features. Start one with thompson.")
        if isinstance(context, str):
            raise InputError("This policy was trained on a table, so a context is a mapping of its columns.")
        row = cells.encode(context)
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


def _cell_encoder(schema: Schema) -> _Cells | None:
    """The encoder of a context's columns, or None if the policy takes sparse features."""
    if not schema.named_actions or schema.encoder.indices is not None:
        return None
    if isinstance(schema.encoder, GrowingEncoder):
        return GrowingCellEncoder(schema.encoder)
    return CellEncoder(schema.encoder, schema.dialect)


def _read_own_actions(context: Any, actions: Any, old_hashes: int) -> Contexts:
    """Read a row that brings its own actions, for a policy that stores none."""
    if has_names(actions):
        context = _as_request(context, actions)
    if isinstance(context, Request):
        offered = context.menu.action_set(old_hashes)
        row = feature_rows([context.context.hashed(old_hashes)])
        return Contexts(row, offered, context.menu.names, offered)
    text = context if isinstance(context, str) else _as_event(context, actions)
    read = _read_event if text.lstrip().startswith("{") else _read_lines
    row, features = read(text, old_hashes)
    offered = ActionSet.of_one_row(features)
    return Contexts(row, offered, _positions(offered.count), offered)


def _read_event(text: str, old_hashes: int) -> tuple[SparseRows, SparseRows]:
    if (event := read_event(text, "The event", old_hashes)) is None:
        raise InputError("The event has no context, or is marked to be skipped.")
    return feature_rows([event.context]), feature_rows(event.actions)


def _read_lines(text: str, old_hashes: int) -> tuple[SparseRows, SparseRows]:
    rows, _, shared = parse_example(text, old_hashes, multi_line=True)
    if shared < 0:
        raise InputError("A shared line must be the first of its example.")
    context = SparseRows(rows.indptr[:2] if shared else np.zeros(2, np.int64), rows.indices, rows.values)
    return context, SparseRows(rows.indptr[shared:], rows.indices, rows.values)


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
    text = encodable(json.dumps(content, default=_plain, ensure_ascii=False))
    if "NaN" not in text:  # To pandas and NumPy, that is a gap. A 0 is no feature, and keeps its place.
        return text
    return json.dumps(json.loads(text, parse_constant=lambda word: 0 if word == "NaN" else float(word)))


def _plain(value: Any) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return dict(value) if isinstance(value, Mapping) else float(value)
