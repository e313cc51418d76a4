"""The service's database as a log: the events that were active, and whose wait has ended.

It is read as a table, whose actions are the ids; or as dsjson is, with each row's own actions.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from otree_cli.core.arrays import TEXT, ActionFeatures, Array
from otree_cli.core.errors import InputError
from otree_cli.core.limits import LARGEST_NUMBER, MAX_COLUMNS, check_limit
from otree_cli.core.seeds import stream
from otree_cli.io.formats.database import reading
from otree_cli.io.formats.dsjson import feature_rows
from otree_cli.io.formats.events import Event, EventReader
from otree_cli.io.formats.request import EVENT_ID, EVENT_TIME, REQUEST_FACTS, Request, action_columns
from otree_cli.io.formats.vw import ELIGIBLE
from otree_cli.io.lists import ListItems, spell_cell
from otree_cli.io.nested import Cells
from otree_cli.io.spelling import fold, fold_name, parse_number, tidy
from otree_cli.io.table import Dialect, Table

_FACTS = replace(REQUEST_FACTS, open_ended=True, row_word="event")
_CHUNK_EVENTS = 5000
_SAMPLED_EVENTS = 2000
MOST_COLUMNS = 1000
"""Contexts with more columns than this are not worth reading as a table."""
_MOST_LEVELS = 20
"""Numbers with no more distinct values may be a scale, such as 1, 2 and "more"."""
_LATEST_PLAYS = (
    "events.number IN (SELECT max(number) FROM events WHERE number <= ? AND clock NOT NULL GROUP BY action)"
)


class Survey(NamedTuple):
    action_count: int
    has_action_features: bool
    varying: frozenset[str]
    """The folded names of the actions' columns that differ between requests."""
    context_columns: int


def read(path: Path, dialect: Dialect, last: int = 0) -> Iterator[Table]:
    """The events up to number `last`, so that every pass over a growing database reads the same rows.

    Each chunk is one transaction, so that a slow reader does not hold up the service.
    """
    size = path.stat().st_size
    spellings: dict[str, str] = {}
    with reading(path) as connection:
        reader = EventReader(connection)
        notices = left_out(reader, path, last)
        done = 0
        for events, requests in logged_chunks(reader, last):
            done = events[-1].number
            numbers = np.array([event.number for event in events])
            table = Table(str(path), event_columns(events), numbers, _FACTS, decimal=".")
            kept = np.array(requests, object) if dialect.events.with_requests else None
            table = replace(table, position=size * done / last, requests=kept, notices=notices)
            if dialect.own_actions:
                table = _with_own_actions(table, requests, dialect.old_hashes)
            else:
                table = replace(table, columns=table.columns | {ELIGIBLE: eligible_column(requests)})
            cells = feature_cells(requests, dialect, spellings)
            check_limit("The database", len(spellings), MAX_COLUMNS, "features", "Use --algo bilinear.")
            yield _with_features(table, cells)
    if not done:
        raise no_events(path, notices)


def logged_chunks(reader: EventReader, last: int) -> Iterator[tuple[list[Event], list[Request]]]:
    """The log's events up to number `last`, with their requests."""
    done = 0
    while True:
        with reader.snapshot():
            events = reader.logged(done, last, _CHUNK_EVENTS)
            requests = list(map(reader.request, events))
        if not events:
            return
        done = events[-1].number
        yield events, requests


def event_columns(events: Sequence[Event]) -> dict[str, Array]:
    return {
        EVENT_ID: np.array([event.id for event in events], TEXT),
        EVENT_TIME: np.array([event.time for event in events]),
        "action": np.array([event.action for event in events], TEXT),
        "reward": np.array([event.reward for event in events]),
        "propensity": np.array([event.propensity for event in events]),
    }


def no_events(path: Path, notices: Mapping[str, str]) -> InputError:
    return InputError(f"{path} has no event whose wait for a reward has ended. {''.join(notices.values())}")


def survey(databases: Mapping[Path, int]) -> Survey:
    """Survey a random sample of each database's events, up to the event whose number it is mapped to."""
    first: dict[str, Cells] = {}
    varying: set[str] = set()
    names: set[str] = set()
    for path, last in databases.items():
        with reading(path) as connection, (reader := EventReader(connection)).snapshot():
            pruned = (connection.execute("SELECT min(number) FROM events").fetchone()[0] or 1) - 1
            starts = pruned + stream("survey").permutation(max(last - pruned, 0))[:_SAMPLED_EVENTS]
            for start in starts.tolist():
                for request in map(reader.request, reader.logged(start, start + 1, 1)):
                    names.update(request.columns)
                    for action, cells in zip(request.menu.ids, request.menu.columns, strict=True):
                        if cells != (earlier := first.setdefault(action, cells)):
                            varying.update(name for name, _ in cells.items() ^ earlier.items())
    return Survey(len(first), any(first.values()) or bool(varying), action_columns(varying), len(names))


def latest_action_features(databases: Mapping[Path, int]) -> dict[str, Cells]:
    """Each action's latest features, by its name. Only the last event to play each action is read."""
    latest: dict[str, tuple[float, Cells]] = {}
    for path, last in databases.items():
        with reading(path) as connection, (reader := EventReader(connection)).snapshot():
            for event in reader.where(_LATEST_PLAYS, last):
                menu = reader.request(event).menu
                for name, features in zip(menu.names, menu.features, strict=True):
                    if features.cells and (name not in latest or event.time >= latest[name][0]):
                        latest[name] = (event.time, features.cells)
    return {name: cells for name, (_, cells) in latest.items()}


def left_out(reader: EventReader, path: Path, last: int) -> dict[str, str]:
    """A notice of the events that are not in the log yet, if there are any."""
    count = reader.waiting_after(last)
    notice = (
        f"{count:,} event(s) in {path} are left out until their wait has ended. The wait stands still "
        "whenever the service is stopped."
    )
    return {f"waiting in {path}": notice} if count else {}


def _with_own_actions(table: Table, requests: list[Request], old_hashes: int) -> Table:
    menus = [request.menu for request in requests]
    taken = table.columns["action"].tolist()
    places = [menu.ids.index(action) for menu, action in zip(menus, taken, strict=True)]
    counts = np.array([len(menu.ids) for menu in menus])
    rows = feature_rows([features for menu in menus for features in menu.hashed(old_hashes)])
    tags = np.array([name for menu in menus for name in menu.ids], TEXT)
    return replace(
        table,
        columns=table.columns | {"action": np.array(places, np.float64)},
        sparse=feature_rows([request.context.hashed(old_hashes) for request in requests]),
        actions=ActionFeatures.consecutive(rows, counts, tags),
    )


def eligible_column(requests: list[Request]) -> Array:
    """JSON lists with no bar in them, since a reader would first try to split at that."""
    cells = (json.dumps(request.menu.ids, ensure_ascii=False) for request in requests)
    return np.array([cell.replace("|", r"\u007c") for cell in cells], TEXT)


def feature_cells(
    requests: list[Request], dialect: Dialect, spellings: dict[str, str]
) -> dict[str, dict[int, object]]:
    """Each feature's values, by row. `spellings` has each feature's first so far, by its folded name."""
    by_name: dict[str, dict[int, object]] = defaultdict(dict)
    wanted = dialect.events.action_columns
    wanted = wanted.union(ListItems(wanted).by_list)
    for row, request in enumerate(requests):
        columns = request.columns
        for features in request.menu.columns if wanted else ():
            columns |= {name: cell for name, cell in features.items() if fold_name(name) in wanted}
        for name, value in columns.items():
            by_name[name][row] = spell_cell(value)
    cells: dict[str, dict[int, object]] = defaultdict(dict)
    for name, values in by_name.items():
        # Beside each row's own actions, columns serve only as units, segments and weights.
        if not dialect.own_actions or len(spellings) < MOST_COLUMNS or fold(name) in spellings:
            cells[spellings.setdefault(fold(name), tidy(name))].update(values)
    return cells


def _with_features(table: Table, cells: dict[str, dict[int, object]]) -> Table:
    """Add the features as columns. No one can correct a cell here, so a few words among numbers are gaps."""
    columns = dict(table.columns)
    notices = dict(table.notices)
    nominal = set()
    for name, values in cells.items():
        words = [row for row, value in values.items() if isinstance(value, str)]
        numbers = {value for value in values.values() if not isinstance(value, str)}
        if words and (len(numbers) <= _MOST_LEVELS or len(words) > len(values) / 2):
            columns[name] = np.zeros(len(table), TEXT)
            columns[name][list(values)] = [str(value).strip() for value in values.values()]
            nominal.add(name)
            continue
        columns[name] = np.full(len(table), np.nan)
        read = (parse_number(fold(cell), ".") if isinstance(cell, str) else cell for cell in values.values())
        columns[name][list(values)] = np.array(list(read), np.float64).clip(-LARGEST_NUMBER, LARGEST_NUMBER)
        if gaps := [row for row in words if np.isnan(columns[name][row])]:
            word = str(values[gaps[0]])[:40]
            place = table.place(gaps)
            notices[f"words in {name}"] = f"{place}: {name!r} holds numbers, so {word!r} is a gap."
    return replace(table, columns=columns, notices=notices, nominal=frozenset(nominal))
