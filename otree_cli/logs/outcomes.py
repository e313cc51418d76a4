"""Guardrails, outcomes per unit, winsorizing, and prices that vary by row."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otree_cli.core.arrays import Floats, Ints, sum_by_group
from otree_cli.core.errors import InputError
from otree_cli.features.columns import read_numbers
from otree_cli.io.spelling import match_labels
from otree_cli.io.table import Table

_GUARDRAIL = re.compile(r"(.+?)\s*(>=|<=)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)")


@dataclass(frozen=True)
class Guardrail:
    """A bound on `policy's mean - control's mean` of an outcome."""

    column: str
    sign: int
    """1 if the outcome must stay at or above the bound, and -1 if at or below."""
    bound: float
    price: float = 0.0
    """What a unit of the outcome counted for in training, in the reward's units, to keep the bound."""

    @classmethod
    def parse(cls, text: str) -> "Guardrail":
        if not (parts := _GUARDRAIL.fullmatch(text.strip())):
            raise InputError(
                f"--guardrail takes 'COL>=AMOUNT' or 'COL<=AMOUNT', in the column's own units, not {text!r}. "
                "A shell needs the quotes."
            )
        return cls(parts[1], 1 if parts[2] == ">=" else -1, float(parts[3]))

    @property
    def limit(self) -> str:
        return f"{'>=' if self.sign > 0 else '<='} {self.bound:g}"


def by_unit(units: Ints, values: Floats, how: str) -> Floats:
    """One value for each unit, numbered from 0: the `sum`, `mean` or `max` of its rows."""
    if how == "max":
        largest = np.full(units.max() + 1, -np.inf)
        np.maximum.at(largest, units, values)
        return largest
    sums = sum_by_group(units, values)
    return sums if how == "sum" else sums / np.bincount(units)


def winsorizing_limits(outcomes: Floats, weights: Floats | None, quantile: float) -> tuple[float, float]:
    """The limits `(-max(|low|, |high|), high)`, from the quantiles `1 - quantile` and `quantile`."""
    method = "linear" if weights is None else "inverted_cdf"
    low, high = np.quantile(outcomes, [1 - quantile, quantile], method=method, weights=weights)  # type: ignore[call-overload]
    low = -max(abs(low), abs(high))
    if np.ptp(outcomes) and not np.ptp(outcomes.clip(low, high)):
        unusual = np.average(outcomes != np.median(outcomes), weights=weights)
        raise InputError(
            f"--winsorize {quantile:g} would make every reward {high + 0.0:g}, since only {unusual:.2%} of "
            f"them differ. Try --winsorize {mild_quantile(unusual)}."
        )
    return float(low), float(high)


def mild_quantile(unusual: float) -> str:
    """A quantile that caps 1% to 10% of the rewards that are not the median, whose share is `unusual`."""
    return "0." + "9" * max(2, math.ceil(-math.log10(max(unusual, 1e-9) / 10)))


def read_prices(table: Table, columns: Sequence[tuple[str, str]], actions: Sequence[str]) -> Floats | None:
    """The prices, rows by actions, given `(action, column)` for each action whose price varies by row."""
    if not columns:
        return None
    prices = np.zeros((len(table), len(actions) + 1))  # The last column takes actions that are yet to come.
    for place, (action, name) in zip(match_labels([a for a, _ in columns], actions), columns, strict=True):
        prices[:, place] = read_numbers(table, table.require(name, f" for the price of {action!r}"))
        if len(blank := np.flatnonzero(np.isnan(prices[:, place]))):
            remedy = f"Every row needs what {action!r} would cost there."
            raise InputError(f"{table.place(blank)}: {name!r} is missing. {remedy}")
    return prices[:, :-1]
