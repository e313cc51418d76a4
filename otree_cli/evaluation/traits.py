"""How a group of rows differs from the others in one feature, in words."""

import numpy as np

from otree_cli.core.arrays import Bools, unique
from otree_cli.features.column_encoding import is_yes_or_no
from otree_cli.features.columns import Categories
from otree_cli.features.dates import spell_day
from otree_cli.features.derived import DAY_NUMBER
from otree_cli.features.selection import Features

_MOST_CODES = 8
"""A column with no more whole values than this may hold codes, whose mean says nothing."""
_LEAST_ROWS = 30
_LEAST_GAP = 0.2
_NEARLY = 0.75
"""A simpler statement is preferred if its gap between the shares is this much of the widest."""


def trait_of(name: str, features: Features, inside: Bools) -> str:
    """What sets the rows `inside` apart, or nothing."""
    return _plain_trait(name, features, inside) or _subtle_trait(name, features, inside)


def _plain_trait(name: str, features: Features, inside: Bools) -> str:
    """How the group differs from the other rows, if it does by a fifth of a standard deviation."""
    column = features.columns[name]
    if isinstance(column, Categories):
        group, rest = (column[np.flatnonzero(rows)].counts() / rows.sum() for rows in (inside, ~inside))
        top = int((group - rest).argmax()) if len(group) else 0
        if not len(group) or group[top] - rest[top] < 0.1:
            return ""
        category = column.names[top]
        typed = next((typed for typed, meant in column.spellings.items() if meant == category), category)
        return f"{name} is {typed!r} for {group[top]:.0%} (others {rest[top]:.0%})"
    group, rest = (column[rows & ~np.isnan(column)] for rows in (inside, ~inside))
    if not len(group) or not len(rest) or abs(group.mean() - rest.mean()) <= 0.2 * np.nanstd(column):
        return ""
    if _is_day(name, features):
        days = [spell_day(side.mean()) for side in (group, rest)]
        return f"{features.source_of(name)} averages {days[0]} (others {days[1]})"
    if is_yes_or_no(column):
        statement = name if " has " in name else f"{name} is 1"
        return f"{statement} for {group.mean():.0%} (others {rest.mean():.0%})"
    values = unique(column[~np.isnan(column)])
    if len(values) <= _MOST_CODES and not (values % 1).any():
        commoner = [value for value in values if (group == value).mean() > (rest == value).mean()]
        shares = [np.isin(side, commoner).mean() for side in (group, rest)]
        listed = " or ".join(f"{value:.0f}" for value in commoner)
        return f"{name} is {listed} for {shares[0]:.0%} (others {shares[1]:.0%})"
    return f"{name} averages {_rounded(group.mean())} (others {_rounded(rest.mean())})"


def _subtle_trait(name: str, features: Features, inside: Bools) -> str:
    """A difference that no mean shows. Even rows propose statements, and odd ones give their shares."""
    if min(inside[1::2].sum(), (~inside[1::2]).sum()) < _LEAST_ROWS:
        return ""
    shares = {
        words: [holds[1::2][side[1::2]].mean() for side in (inside, ~inside)]
        for words, holds in _statements(name, features, inside).items()
    }
    needed = max(_LEAST_GAP, _NEARLY * max(group - rest for group, rest in shares.values()))
    subject = features.source_of(name) if _is_day(name, features) else name
    for words, (group, rest) in shares.items():
        if group - rest >= needed:
            return f"{subject} is {words} for {group:.0%} (others {rest:.0%})"
    return ""


def _statements(name: str, features: Features, inside: Bools) -> dict[str, Bools]:
    """What may be said of the group, the simplest first, with the rows of which each is true."""
    column = features.columns[name]
    cells = np.where(column.codes < 0, np.nan, column.codes) if isinstance(column, Categories) else column
    missing = np.isnan(cells)
    statements = {"missing": missing, "known": ~missing}
    is_day = _is_day(name, features)
    spell = spell_day if is_day else _rounded
    for negation, side in (("", inside), ("not ", ~inside)):
        if len(own := cells[::2][(side & ~missing)[::2]]) and not isinstance(column, Categories):
            ends = np.quantile(own, [0.02, 0.5, 0.98], method="nearest").tolist()
            low, middle, high = ends if is_day else [float(_rounded(end).replace(",", "")) for end in ends]
            within = (cells >= low) & (cells <= high)
            statements[f"{negation}{spell(middle)}"] = (cells == middle) != bool(negation)
            statements[f"{negation}from {spell(low)} to {spell(high)}"] = within != bool(negation)
    if not (cells > np.floor(cells)).any():  # The values are not named, since they may be ids.
        values, levels = np.unique(cells, return_inverse=True)
        commoner = np.bincount(levels[::2], (inside[::2] - inside.mean()) * ~missing[::2], len(values)) > 0
        statements[f"one of {commoner.sum():,} values"] = commoner[levels]
    return statements


def _is_day(name: str, features: Features) -> bool:
    return any(one.kind == "date" and one.names.get(name) == DAY_NUMBER for one in features.derived)


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"
