"""`evaluate DATABASE`: what a service earned over its control, or else over one action or random play."""

import itertools
import math
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path

import numpy as np

from otree_cli.core.arrays import unique
from otree_cli.core.errors import InputError, LogWarning, suggestion
from otree_cli.deciding.choosing import FIRST
from otree_cli.evaluation.earnings import Decisions, Earnings, Gap, judged
from otree_cli.io.formats.database import is_database, last_settled, policy_ids, reading
from otree_cli.io.formats.events import Event, EventReader
from otree_cli.io.formats.sqlite import left_out, no_events
from otree_cli.io.permissions import paths_among
from otree_cli.io.spelling import fold_name, label_key, parse_number, tidy
from otree_cli.logs.databases import with_served_prices
from otree_cli.logs.options import LogOptions, by_action
from otree_cli.storage.policy_files import served_schema

_OPTIONS = ("baseline", "action_cost", "sequential")
_CHUNK_ROWS = 5000
_LEAST_CHANCE = 1e-6
_MOST_WITHOUT_CHANCE = 0.05
"""The share of decisions in which the rival had no chance, up to which they are just left out."""
_LEFT_OUT = {
    "no control": "event(s) are left out, since they were not split between the policy and this control",
    "no action": "event(s) are left out, since they did not offer the control's action",
    "not offered": "decision(s) are left out, since they did not offer the baseline",
    "no chance": "decision(s) are left out, since the service gave the comparison next to no chance",
}
_Weights = tuple[float, float, float]
"""A row of `Decisions`: its own weight, the rival's, and their spread."""


def databases_in(origin: object) -> list[Path]:
    """The paths, if a log is made of services' databases."""
    paths = list(paths_among(origin))
    return paths if all(map(is_database, paths)) else []


def service_earnings(paths: Sequence[Path], options: LogOptions, others: Mapping[str, object]) -> Earnings:
    """`others` are the further options of `evaluate`, by name, of which none may be set."""
    _refuse_options(options, others)
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A file is given twice, and its rows would count twice.")
    stated = options.fixed_prices
    options, notes = with_served_prices(options, list(map(served_schema, paths)), [])
    lasts = {path: last_settled(path) for path in paths}
    control = _latest_control(lasts)
    baseline = None if options.baseline is None else tidy(str(options.baseline))
    rival = _Rival(control if baseline in (None, control) else None, baseline)
    prices = _Prices(options)
    columns = array("d")
    policies: dict[str, int] = {}
    pages = itertools.count()
    for path, last in lasts.items():
        with reading(path) as connection:
            reader = EventReader(connection)
            notes |= left_out(reader, path, last)
            ids = policy_ids(connection)
            for page, number in zip(_pages(reader, last), pages, strict=False):
                for event, weights in rival.weigh(reader, page):
                    policy = policies.setdefault(ids.get(event.policy) or ids[None], len(policies))
                    columns.extend((policy, number, event.reward - prices.of(reader, event), *weights))
    if not any(lasts.values()):
        raise no_events(paths[0], {key: note for key, note in notes.items() if key != "prices"})
    rival.check_offered()
    if prices.logged:
        by_action(stated, sorted(prices.logged), "--action-cost")
    policy_numbers, *parts = np.frombuffer(columns).reshape(-1, 6).T
    decisions = Decisions(*parts)
    gap = Gap.of(decisions)
    verdict, finding = judged(decisions, gap.gain)
    if warnings := rival.warnings(gap.rows):
        verdict = "withheld"
        finding = "cannot_tell"
    by_policy = {name: decisions.take(policy_numbers == number) for name, number in policies.items()}
    return Earnings(
        rival.control or baseline or "random",
        rival.words,
        bool(rival.control),
        gap.rows,
        len(unique(decisions.events)),
        gap.value,
        None if warnings else gap.baseline_value,
        None if warnings else gap.gain,
        verdict,
        finding,
        {
            name: Gap.of(own) if own.is_enough and not warnings else Gap(len(own.rewards))
            for name, own in by_policy.items()
        },
        warnings,
        notes | rival.notes(),
    )


class _Rival:
    """A `control`; or with none, always taking the `action`; or with neither, random play."""

    def __init__(self, control: str | None, action: str | None) -> None:
        self.control = control
        self._action = action
        self._counts = Counter[str]()
        self._offered: set[str] = set()

    @property
    def words(self) -> str:
        if self.control and self._counts["slots"]:
            return "its control"
        if self.control == FIRST:
            return "its control, each request's first action"
        if self.control:
            return f"its control, {self.control!r}"
        return "random play" if self._action is None else f"always choosing {self._action!r}"

    def weigh(self, reader: EventReader, page: list[Event]) -> Iterator[tuple[Event, _Weights]]:
        """The rows of one event on which the two can be compared."""
        first = page[0]
        self._counts["slots"] += first.slot is not None
        if not self.control:
            yield from ((event, weights) for event in page if (weights := self._weigh_one(reader, event)))
        elif first.control == self.control and 0 < first.share < 1:
            is_planned = all(event.as_control for event in page)
            rival = 1 / math.prod(event.propensity for event in page) if is_planned else 0.0
            own = max(1 - first.share * rival, 0) / (1 - first.share)
            yield from ((event, (own, rival, (own - rival) ** 2)) for event in page)
        else:
            lacks_action = first.control == self.control and not first.share
            self._counts["no action" if lacks_action else "no control"] += 1

    def check_offered(self) -> None:
        if self._action and not self.control and not self._counts["offered"]:
            hint = suggestion(self._action, sorted(self._offered))
            cause = f"Here --baseline takes an action, and no request offered {self._action!r}."
            raise InputError(f"{cause} {hint}")

    def warnings(self, rows: int) -> list[LogWarning]:
        without = self._counts["no chance"]
        if without <= _MOST_WITHOUT_CHANCE * (rows + without):
            return []
        what = "some action" if self._action is None else repr(self._action)
        cause = (
            f"The service gave {what} next to no chance in {without / (rows + without):.0%} of its decisions."
        )
        return [LogWarning("no_overlap", f"{cause} Start it with --control.")]

    def notes(self) -> dict[str, str]:
        notes = {
            key: f"{self._counts[key]:,} {cause}." for key, cause in _LEFT_OUT.items() if self._counts[key]
        }
        if self._counts["slots"]:
            notes["slots"] = (
                "For a page, the control is the slots' baseline actions."
                if self.control
                else "Each slot is compared on its own, among the actions that the earlier slots left."
            )
        return notes

    def _weigh_one(self, reader: EventReader, event: Event) -> _Weights | None:
        decision, (order, chances) = reader.decision(event)
        places = list(range(len(chances)))
        if self._action is not None:
            wanted = label_key(self._action)
            places = [place for place in places if label_key(decision.menu.names[place]) == wanted]
            self._counts["offered" if places else "not offered"] += 1
            if not places:
                self._offered.update(decision.menu.names if len(self._offered) < 1000 else ())
                return None
        if min(chances[place] for place in places) < _LEAST_CHANCE:
            self._counts["no chance"] += 1
            return None
        rival = (order[0] in places) / len(places) / event.propensity
        return 1.0, rival, max(sum(1 / chances[place] for place in places) / len(places) ** 2 - 1, 0)


class _Prices:
    def __init__(self, options: LogOptions) -> None:
        self.logged: set[str] = set()
        stated = options.action_cost or {}
        self._prices = {label_key(tidy(str(action))): price for action, price in stated.items()}

    def of(self, reader: EventReader, event: Event) -> float:
        if not self._prices:
            return 0.0
        self.logged.add(name := tidy(event.action))
        price = self._prices.get(label_key(name), 0.0)
        if not isinstance(price, str):
            return price
        cells = {fold_name(name): cell for name, cell in reader.request(event).columns.items()}
        if (amount := parse_number(str(cells.get(fold_name(price))), ".")) is None:
            raise InputError(
                f"The event {event.id!r} has no number in {price!r}, the price of {event.action!r}."
            )
        return amount


def _refuse_options(options: LogOptions, others: Mapping[str, object]) -> None:
    values = {field.name: (getattr(options, field.name), field.default) for field in fields(options)}
    stated = {
        name: bool(value)
        if isinstance(value, list | tuple | dict)
        else value is not default and value is not None
        for name, (value, default) in values.items()
        if name not in _OPTIONS
    }
    for name, is_set in (stated | dict(others)).items():
        if is_set:
            raise InputError(
                f"--{name.replace('_', '-')} does not apply to what a service earned. For the full report on "
                "its log, add --probability propensity."
            )


def _latest_control(lasts: Mapping[Path, int]) -> str | None:
    query = (
        "SELECT time, control FROM events WHERE number <= ? AND control NOT NULL ORDER BY number DESC LIMIT 1"
    )
    found = []
    for path, last in lasts.items():
        with reading(path) as connection:
            found += connection.execute(query, (last,)).fetchall()
    return str(max(found)[1]) if found else None


def _pages(reader: EventReader, last: int) -> Iterator[list[Event]]:
    """Each logged event's rows. They are read in one transaction, as long as the caller is with them."""
    done = 0
    while done < last:
        with reader.snapshot():
            rows = reader.logged(done, last, _CHUNK_ROWS)
            pages = [list(page) for _, page in itertools.groupby(rows, key=lambda event: event.id)]
            if is_cut := len(rows) == _CHUNK_ROWS and len(pages) > 1:
                pages.pop()
            done = pages[-1][-1].number if is_cut else last
            yield from pages
