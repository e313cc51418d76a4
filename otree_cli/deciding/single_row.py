"""`predict` for a DataFrame of one row. It is read as `decide` reads a mapping, with no table on the way."""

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

_NUMBERS = (float, int, bool, type(None))
_PLAIN_CELLS = {"number": _NUMBERS, "answer": _NUMBERS, "text": (str, *_NUMBERS)}
"""For each kind of feature, the types of cell that need no interpreting."""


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
    """The row's features, if it has plain cells for them all, and no prices or allowed actions of its own."""
    schema = decider.schema
    takes_columns = schema.named_actions and schema.encoder.indices is None and not schema.unnamed
    names = frame.columns.tolist()
    has_terms = schema.roles.eligible or schema.roles.price_columns or ELIGIBLE in names
    if not takes_columns or has_terms or set(map(type, names)) != {str}:
        return None
    if any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in frame.dtypes.tolist()):
        return None  # Its cells would lose their shortest spelling.
    cells = dict(zip(names, frame.to_numpy(object)[0].tolist(), strict=True))
    kinds = schema.encoder.kinds
    if len(cells) < len(names) or not kinds.keys() <= cells.keys():
        return None
    are_plain = all(type(cells[name]) in _PLAIN_CELLS.get(kind, ()) for name, kind in kinds.items())
    if not are_plain:
        return None
    spelled = {name for name, kind in kinds.items() if kind == "text" and cells[name] is not None}
    return {name: str(cells[name]) if name in spelled else cells[name] for name in kinds}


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
