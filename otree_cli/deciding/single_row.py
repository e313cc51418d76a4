"""`predict` for a DataFrame of one row, which is read as `decide` reads a mapping, with no table on the way."""

import contextlib
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from otree_cli.core.arrays import Array
from otree_cli.core.errors import InputError, Listener
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.notices import reminder
from otree_cli.deciding.prediction import Prediction, PredictOptions, labels_of
from otree_cli.io.formats.vw import ELIGIBLE
from otree_cli.io.source import is_frame
from otree_cli.logs.options import LogOptions

_PLAIN_CELLS = frozenset({float, int, bool, str, type(None)})


def decisions_for(
    decider: Decider, rows: Any, reading: LogOptions, options: PredictOptions, listener: Listener
) -> list[dict[str, Array]]:
    """`Prediction.decisions`, which still takes any row that needs an option, a notice or an error."""
    is_single = is_frame(rows) and len(rows) == 1 and _are_unset(reading, replace(options, reminds=False))
    if is_single and (row := _as_mapping(rows, decider)):
        with contextlib.suppress(InputError):
            return [_decision(decider, row, options, listener)]
    return list(Prediction(decider, rows, reading, listener).decisions(options))


def _are_unset(*options: object) -> bool:
    values = (value for some in options for value in vars(some).values())
    return all(
        value is None or value is False or (type(value) in (list, tuple) and not value) for value in values
    )


def _as_mapping(frame: Any, decider: Decider) -> dict[str, object] | None:
    """The row, if it has plain cells for all the policy's features, and every action is allowed."""
    schema = decider.schema
    takes_columns = schema.named_actions and schema.encoder.indices is None and not schema.unnamed
    names = frame.columns.tolist()
    if not takes_columns or schema.roles.eligible or ELIGIBLE in names or set(map(type, names)) != {str}:
        return None
    if any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in frame.dtypes.tolist()):
        return None  # Its cells would lose their shortest spelling.
    cells = dict(zip(names, frame.to_numpy(object)[0].tolist(), strict=True))
    features = schema.encoder.kinds.keys()
    is_whole = len(cells) == len(names) and features <= cells.keys()
    return cells if is_whole and all(type(cells[name]) in _PLAIN_CELLS for name in features) else None


def _decision(
    decider: Decider, row: dict[str, object], options: PredictOptions, listener: Listener
) -> dict[str, Array]:
    decider.check_has_actions()
    with decider.guard:
        contexts = decider.read(row, None)
        chosen = np.asarray(decider.distribution(contexts).likeliest)
    name = contexts.names[chosen[0]]
    if options.reminds and (notice := reminder(decider, Counter([name]), altered=False)):
        listener.notice(notice)
    return {"action": labels_of(decider.schema, contexts.names)[chosen]}
