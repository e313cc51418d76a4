"""One context, as a mapping or as text, with no table on the way.

A cell that needs any interpreting goes through the readers of tables, and so do its allowed actions.
"""

import functools
import json
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from otree_cli.core.arrays import TEXT, ActionFeatures, SparseRows
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ROW_ACTIONS
from otree_cli.core.log import ActionSet
from otree_cli.features.cells import CellEncoder, one_row_table
from otree_cli.features.encoding import Encoder
from otree_cli.features.open_columns import OpenCellEncoder
from otree_cli.features.selection import Features
from otree_cli.io.formats import vw_parser
from otree_cli.io.formats.dsjson import feature_rows, read_event
from otree_cli.io.formats.request import action_features, context_features
from otree_cli.io.formats.vw import fault_error, listed_actions, refuse_other_problems
from otree_cli.io.spelling import tidy
from otree_cli.io.table import Dialect, with_list_column
from otree_cli.logs.contexts import Contexts, contexts_of, missing_eligibility, with_prices
from otree_cli.logs.eligibility import ActionLists, read_lists, split_actions
from otree_cli.logs.schema import Schema

Context: TypeAlias = Mapping[str, object] | str
Offered: TypeAlias = (
    Sequence[Hashable] | Sequence[Mapping[str, object]] | Mapping[Hashable, Mapping[str, object]] | None
)
"""The allowed actions' names; or with action features, each action's features."""
_FIRST = np.zeros(1, np.int64)
_NO_TAGS = np.zeros(0, TEXT)


class RowReader:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        encoder = schema.encoder
        self._cells = OpenCellEncoder(encoder) if encoder.is_open else CellEncoder(encoder, schema.dialect)
        self._every = schema.offer(1, len(schema.actions), None)
        self._for_list = functools.lru_cache(2**10)(self._read_list)

    def read(self, context: Context, actions: Any) -> Contexts:
        """The `actions` take the place of any list that the context has."""
        schema = self._schema
        if schema.dialect.multi_line and has_names(actions):
            return _with_named_actions(context, actions, schema.dialect.version)
        if schema.dialect.multi_line:
            text = context if isinstance(context, str) else _as_event(context, actions)
            return _with_own_actions(text, schema.dialect)
        own: tuple[str, ...] | None = None
        if schema.encoder.indices is not None:
            text = context if isinstance(context, str) else _spell(context)
            rows, list_end, _ = _scan(text, schema.dialect)
            if len(rows.indptr) != 2:
                raise InputError(f"This policy takes one line of Vowpal Wabbit text, not {len(rows)}.")
            if list_end:
                own = tuple(listed_actions(text.encode()[:list_end].decode()))
            row = rows if schema.encoder.layout == "hashed" else schema.encoder.encode(Features(1, {}, rows))
        elif isinstance(context, str):
            raise InputError("This policy was trained on a table, so a context is a mapping of its columns.")
        elif schema.encoder.is_open and has_features(actions):
            raise InputError("This policy cannot use the actions' own features. Start one with bilinear.")
        else:
            row = self._cells.encode(context)
            if schema.roles.eligible and actions is None:
                own = self._eligible(context, schema.roles.eligible)
        if isinstance(actions, str):
            own = split_actions(actions.strip(), schema.actions)
        elif actions is not None:
            own = tuple(tidy(str(action)) for action in actions if action is not None)
        if own is None:
            contexts = Contexts(row, self._every, schema.actions, self._every)
        else:
            contexts = self._for_list(own)._replace(features=row)
        if schema.roles.price_columns and not isinstance(context, str):
            return with_prices(contexts, one_row_table(context), schema)
        return contexts

    def grown(self, context: Context) -> Encoder | None:
        """An open encoder with the context's new features, if there are any."""
        if self._schema.dialect.multi_line or isinstance(context, str):
            return None
        return self._cells.grown(context) if isinstance(self._cells, OpenCellEncoder) else None

    def _eligible(self, context: Mapping[str, object], column: str) -> tuple[str, ...] | None:
        if isinstance(cell := context.get(column), str):
            return split_actions(cell.strip(), self._schema.actions)
        table = with_list_column(one_row_table(context, [column]), column)
        found = table.find(column)
        if not found:
            warnings.warn(missing_eligibility(self._schema), stacklevel=5)
        return read_lists(table, found, self._schema.actions).lists[0]

    def _read_list(self, names: tuple[str, ...]) -> Contexts:
        lists = ActionLists([names], _FIRST)
        new = [] if self._schema.catalogue else lists.unknown(self._schema.actions)
        return contexts_of(None, lists, self._schema, None, new)


def has_names(actions: Any) -> bool:
    """Whether these are names, or map names to features, rather than features alone."""
    return actions is not None and any(not isinstance(action, Mapping) for action in actions)


def has_features(actions: Any) -> bool:
    if isinstance(actions, Mapping):
        return any(actions.values())
    return actions is not None and any(isinstance(action, Mapping) for action in actions)


def own_actions(actions: SparseRows) -> ActionSet:
    """For one row."""
    if not 0 < (count := len(actions)) <= MAX_ROW_ACTIONS:
        raise InputError(f"An example needs from 1 to {MAX_ROW_ACTIONS:,} actions, not {count:,}.")
    return ActionSet(count, None, ActionFeatures(actions, _FIRST, np.array([count]), _NO_TAGS))


def _scan(text: str, dialect: Dialect) -> tuple[SparseRows, int, int]:
    data = f"{text}\n".encode(errors="replace")
    buffer = np.frombuffer(data, np.uint8)
    found = vw_parser.parse_example(buffer, dialect.multi_line, dialect.version)
    indptr, indices, values, fault, at, shared = found
    if fault or at:
        refuse_other_problems("The example", data)
    if fault:
        raise fault_error("The example", data, fault, data.count(b"\n", 0, at), int(at))
    return SparseRows(indptr, indices, values), int(at), shared


def _with_own_actions(text: str, dialect: Dialect) -> Contexts:
    if text.lstrip().startswith("{"):
        if (event := read_event(text, "The event", dialect.version)) is None:
            raise InputError("The event has no context, or is marked to be skipped.")
        context = feature_rows([event.context])
        actions = feature_rows(event.actions)
    else:
        rows, _, shared = _scan(text, dialect)
        if shared < 0:
            raise InputError("A shared line must be the first of its example.")
        context = SparseRows(rows.indptr[:2] if shared else np.zeros(2, np.int64), rows.indices, rows.values)
        actions = SparseRows(rows.indptr[shared:], rows.indices, rows.values)
    offered = own_actions(actions)
    return Contexts(context, offered, _positions(offered.count), offered)


def _with_named_actions(context: Context, actions: Any, version: int) -> Contexts:
    if isinstance(context, str) or isinstance(actions, str):
        raise InputError("With named actions, the context is a mapping and the actions a list or a mapping.")
    names = tuple(tidy(str(name)) for name in actions)
    if len(set(names)) < len(names):
        raise InputError("An action is named twice.")
    features = actions.values() if isinstance(actions, Mapping) else [None] * len(names)
    listed = [{"id": name, "features": [own or {}]} for name, own in zip(names, features, strict=True)]
    request = json.loads(_as_json({"contextFeatures": [context], "actions": listed}))
    try:
        offered = own_actions(
            feature_rows([action_features(action, version) for action in request["actions"]])
        )
    except AttributeError:
        raise InputError("Each action's features must be a mapping.") from None
    return Contexts(feature_rows([context_features(request, version)]), offered, names, offered)


@functools.cache
def _positions(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _as_event(context: Mapping[str, object], actions: Sequence[Mapping[str, object]] | None) -> str:
    """As in dsjson, where the actions may also be the context's `_multi`."""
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


def _spell(context: Mapping[str, object], space: str = "") -> str:
    """A mapping as Vowpal Wabbit text. A mapping inside it is a namespace."""
    own = (
        f"{name}:{float(v) if isinstance(v, bool) else v}".replace(" ", "_").replace("|", "_")
        for name, v in context.items()
        if not isinstance(v, Mapping) and v is not None
    )
    inner = (_spell(value, name) for name, value in context.items() if isinstance(value, Mapping))
    return " ".join([f"|{space}", *own, *inner])
