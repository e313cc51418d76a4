"""Each action's reward on a labelled set's rows: by one label, by several, or by a cost for each action."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError, listing
from otree_cli.core.limits import MAX_ACTIONS, MAX_REWARD_CELLS, check_limit
from otree_cli.features.columns import Categories, read_labels, read_numbers
from otree_cli.io.spelling import fold, parse_number, similar_labels, sorted_labels
from otree_cli.io.table import Table
from otree_cli.simulation.environments import cost_rewards


@dataclass(frozen=True)
class Labels:
    best: Categories
    """The actions' names, and each row's best."""
    about: str
    columns: tuple[str, ...] = ()
    """The table's columns that hold the labels."""
    means: Floats | None = None
    """Rewards in [0, 1], of shape (rows, actions). With none, the best action pays 1 and all others 0."""
    cost_range: tuple[float, float] | None = None
    """The costs whose rewards are 1 and 0."""


def one_label(table: Table, name: str) -> Labels:
    labels = read_labels(table, name)
    if len(missing := np.flatnonzero(labels.codes < 0)):
        raise InputError(
            f"{table.place(missing)}: the label {name!r} is missing. Remove or label these rows."
        )
    remedy = "Name the right column with --label."
    if len(labels.names) < 2:
        only = labels.names[0]
        raise InputError(f"{table.source}: the label {name!r} has one class only, {only!r}. {remedy}")
    check_limit(f"{table.source}, label {name!r}", len(labels.names), MAX_ACTIONS, "classes", remedy)
    if len(labels.names) > max(10, 0.5 * len(labels)):
        cause = f"column {name!r} has {len(labels.names):,} values in {len(labels):,} rows"
        raise InputError(f"{table.source}: {cause}, so it is no class label. {remedy}")
    about = f"the label is {name!r}, with {len(labels.names):,} classes"
    if similar := similar_labels(labels.names):
        about += f"; the labels {similar}"
    return Labels(labels, about, (name,))


def label_columns(table: Table, names: Sequence[str]) -> Labels:
    """Multilabel targets, from a column for each label, of 0 and 1 or of -1 and 1."""
    columns, indicators = _numbers(table, names, "label")
    if (np.abs(indicators) == 1).all():
        indicators = indicators.clip(0)
    if len(wrong := np.argwhere((indicators != 0) & (indicators != 1))):
        row, column = wrong[0]
        cause = f"the label {columns[column]!r} is {indicators[row, column]:g}"
        raise InputError(f"{table.place([row])}: {cause}, and must be 0 or 1. For costs, give costs.")
    return replace(_multilabel(columns, indicators), columns=tuple(columns))


def cost_columns(table: Table, names: Sequence[str]) -> Labels:
    columns, costs = _numbers(table, names, "cost")
    return replace(_cost_sensitive(columns, costs), columns=tuple(columns))


def labels_in_text(table: Table) -> Labels:
    """The labels of svmlight or Vowpal Wabbit text: `3`, or `1,3`, or the costs `1:0.5 2:0`."""
    spellings, codes = table.distinct("label")
    if not any("," in text or ":" in text for text in spellings):
        return one_label(table, "label")
    with_costs = any(":" in text for text in spellings)
    rows = [_costs(text) if with_costs else _indicators(text) for text in spellings]
    names = sorted_labels({name for row in rows for name in row})
    _check_size(table, names)
    places = {name: place for place, name in enumerate(names)}
    distinct = np.full((len(rows), len(names)), np.nan if with_costs else np.float32(0))
    for number, row in enumerate(rows):
        distinct[number, [places[name] for name in row]] = list(row.values())
    if len(gaps := np.flatnonzero(np.isnan(distinct).any(axis=1)[codes])):
        raise InputError(f"{table.place(gaps)}: expected ACTION:COST for each of {listing(names)}.")
    return _cost_sensitive(names, distinct[codes]) if with_costs else _multilabel(names, distinct[codes])


def possible_labels(table: Table) -> list[str]:
    """The run of columns of 0 and 1 that ends a table, where Mulan puts its labels."""

    def is_binary(name: str) -> bool:
        if table.declared:
            return set(table.declared.get(name, ())) == {"0", "1"}
        return set(map(fold, table.distinct(name)[0])) in ({"0", "1"}, {"false", "true"}, {"no", "yes"})

    return list(itertools.takewhile(is_binary, reversed(table.columns)))[::-1]


def _numbers(table: Table, names: Sequence[str], noun: str) -> tuple[list[str], Floats]:
    columns = list(dict.fromkeys(table.require(name, f" for a {noun}") for name in names))
    _check_size(table, columns)
    numbers = np.column_stack([read_numbers(table, name) for name in columns])
    if len(gaps := np.argwhere(np.isnan(numbers))):
        row, column = gaps[0]
        raise InputError(f"{table.place([row])}: the {noun} {columns[column]!r} is missing. Fill it in.")
    return columns, numbers


def _check_size(table: Table, names: Sequence[str]) -> None:
    if len(names) < 2:
        raise InputError(
            f"{table.source}: labels or costs need a column each for two or more actions, not {names}."
        )
    check_limit(table.source, len(names), MAX_ACTIONS, "actions")
    check_limit(table.source, len(table) * len(names), MAX_REWARD_CELLS, "rows times actions")


def _indicators(text: str) -> dict[str, float]:
    return {name.removeprefix("+").removesuffix(".0"): 1.0 for name in text.split(",") if name}


def _costs(text: str) -> dict[str, float]:
    pairs = (token.partition(":") for token in text.split())
    costs = {name: parse_number(cost.lower(), ".") for name, _, cost in pairs}
    return {
        name: cost if cost is not None and math.isfinite(cost) else math.nan for name, cost in costs.items()
    }


def _multilabel(names: list[str], indicators: Floats) -> Labels:
    about = f"it has {len(names):,} labels, {indicators.sum(axis=1).mean():.1f} to a row"
    best = Categories(names, indicators.argmax(axis=1))
    return Labels(best, about, ("label",), indicators.astype(np.float32))


def _cost_sensitive(names: list[str], costs: Floats) -> Labels:
    means, cost_range = cost_rewards(costs)
    paid = "each pays 1 minus its cost" if cost_range == (0, 1) else "the least pays 1, and the largest 0"
    about = f"{len(names):,} actions have costs from {costs.min():g} to {costs.max():g} ({paid})"
    return Labels(Categories(names, costs.argmin(axis=1)), about, ("label",), means, cost_range)
