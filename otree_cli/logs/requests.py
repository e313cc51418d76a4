"""Turn a request into the context and the actions that a policy's `decide` and `learn` take."""

from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np

from otree_cli.core.arrays import ActionFeatures, SparseRows
from otree_cli.core.errors import InputError, listing
from otree_cli.features.catalogue import Catalogue
from otree_cli.features.encoding import Encoder
from otree_cli.features.live_encoder import LiveCells, LiveEncoder, Row, id_index, stacked
from otree_cli.features.times import time_of
from otree_cli.io.formats.request import REQUEST_FACTS, Menu, Request, action_columns
from otree_cli.io.lists import spell_cell
from otree_cli.io.nested import Cells
from otree_cli.io.spelling import fold_name, match_labels
from otree_cli.logs.eligibility import split_actions, unknown_labels
from otree_cli.logs.one_row import Offered
from otree_cli.logs.schema import Schema


class RequestReader:
    """Reads requests for one policy, and tells `notify` where a request and the policy do not match."""

    def __init__(self, schema: Schema, notify: Callable[[str], None]) -> None:
        self._schema = schema
        self._notify = notify
        self._takes_action_columns = bool(action_columns(schema.encoder.kinds))
        self._time = time_of(schema.encoder.derived)

    def arguments(self, request: Request, time: float | None = None) -> tuple[Any, Offered]:
        """`time` is when the request came, in seconds since 1970, if that is not the present."""
        schema = self._schema
        if not schema.named_actions:
            return request, None
        if schema.catalogue and schema.catalogue.is_open:
            return request.columns, request.menu  # type: ignore[return-value]
        if schema.catalogue:
            return self._context(request, time), self._action_features(request.menu, schema.catalogue)
        if schema.similarity:
            cells = (features.cells for features in request.menu.features)
            return self._context(request, time), dict(zip(request.menu.names, cells, strict=True))
        if request.menu.has_features and not self._takes_action_columns:
            self._notify("This policy tells actions apart by their ids. It does not use their features.")
        return self._context(request, time), request.menu.names

    def check_allowed(self, request: Request) -> None:
        """Refuse a request whose eligibility column bars an offered action, which the log gives a chance."""
        column = self._schema.roles.eligible
        if column is None or self._schema.encoder.indices is not None:
            return
        names = request.menu.names
        for content in request.context.objects:
            for name, cell in content.items():
                if fold_name(name) != fold_name(column) or cell is None:
                    continue
                if barred := unknown_labels(names, split_actions(str(spell_cell(cell)), names)):
                    raise InputError(f"{column!r} does not allow {barred[0]!r}. Name it in excludedActions.")

    def _context(self, request: Request, time: float | None) -> Cells:
        encoder = self._schema.encoder
        if encoder.indices is not None:  # Sparse features, whose namespaces are the inner objects.
            return {key: value for content in request.context.objects for key, value in content.items()}
        cells = request.columns
        for columns in request.menu.columns if self._takes_action_columns else ():
            cells |= columns
        if self._time:
            sent = _sent(cells, [self._time.column])[self._time.column]
            if sent not in (None, ""):
                cells = cells | {self._time.column: sent}
            elif time is not None:
                cells = cells | {self._time.column: str(np.datetime64(int(time), "s"))}
        return cells if encoder.takes_new_columns else self._with_gaps(cells, encoder)

    def _action_features(self, menu: Menu, catalogue: Catalogue) -> dict[Any, Cells]:
        """Each action's features. One that comes with none keeps those that it has in the catalogue."""
        places = match_labels(menu.names, catalogue.names)
        return {
            action: self._with_gaps(features.cells, catalogue.encoder) if features.cells or place < 0 else {}
            for action, features, place in zip(menu.ids, menu.features, places, strict=True)
        }

    def _with_gaps(self, cells: Cells, encoder: Encoder) -> Cells:
        """The cells, with every column of the encoder under its own name, and None for those not sent."""
        cells = encoder.list_items.add_to_cells(cells)
        needed = _sent(cells, (name for name, kind in encoder.kinds.items() if kind != "time"))
        sets = {derived.column for derived in encoder.derived if derived.kind == "set"}  # These may be empty.
        absent = [name for name, value in needed.items() if value is None and name not in sets]
        if absent and not action_columns(absent):
            names = listing(map(repr, absent), 3)
            self._notify(f"A request lacks {names}, which the policy was fitted with.")
        return cells | needed


def requested_features(requests: list[Request], catalogue: Catalogue) -> ActionFeatures:
    """The features that each request gave its actions, numbered as in a live policy's catalogue."""
    cells = LiveCells(cast(LiveEncoder, catalogue.encoder))
    numbers = {id_index(name): number for number, name in enumerate(catalogue.names)}
    starts: dict[Menu, int] = {}
    first = []
    parts = []
    for request in requests:
        menu = request.menu
        if menu not in starts:
            starts[menu] = len(starts) * len(catalogue.names)
            order = np.full(len(catalogue.names) + 1, len(menu.names))
            order[[numbers.get(id_index(name), -1) for name in menu.names]] = np.arange(len(menu.names))
            rows = [
                cells.encode_action(name, own.cells)
                for name, own in zip(menu.names, menu.features, strict=True)
            ]
            parts.append(stacked([*rows, Row([], [], [], [])])[order[:-1]])
        first.append(starts[menu])
    return ActionFeatures(SparseRows.join(parts), np.array(first), np.full(len(first), len(catalogue.names)))


def _sent(cells: Cells, names: Iterable[str]) -> Cells:
    """The request's value for each of these columns, or None."""
    sent = {fold_name(name): value for name, value in cells.items()}
    return {
        name: sent.get(fold_name(REQUEST_FACTS.column_for(name)), sent.get(fold_name(name))) for name in names
    }
