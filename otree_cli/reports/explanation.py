"""An explanation as tables, and its rule as lines that use the log's column names and values."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from otree_cli.algorithms.rule.policy import Leaf, Rule, Split
from otree_cli.core.limits import LARGEST_NUMBER
from otree_cli.evaluation.explanation import Explanation
from otree_cli.features.column_encoding import TextColumn
from otree_cli.features.dates import spell_day
from otree_cli.features.derived import DAY_NUMBER, Derived
from otree_cli.features.encoding import Encoder
from otree_cli.reports.text_table import TextTable

_MOST_DRIVERS = 8
_OR_MISSING = " (or is missing)"
_MOST_LISTED = 15
_EXAMPLES = 3
Step = tuple[Split, bool]
"""A split, and whether the path goes left there."""


def spell_effect(effect: Sequence[float]) -> str:
    """`value (low to high)`, with two digits of the interval's width, and enough to show every sign."""
    width = effect[2] - effect[1]
    smallest = min((abs(number) for number in effect if abs(number) > 1e-12), default=1)
    digits = min(12, max(0, 1 - math.floor(math.log10(width)))) if width > 1e-12 else 2
    digits = digits if round(smallest, digits) else -math.floor(math.log10(smallest))
    return "{} ({} to {})".format(*(f"{number + 0.0:,.{digits}f}" for number in effect))


def explanation_as_tables(
    explanation: Explanation, lines: Sequence[tuple[str, str]], outcome: str
) -> list[TextTable]:
    tables = []
    if lines:
        tables.append(TextTable("The rule", ["when", "action"], [list(line) for line in lines], labels=2))
    drivers = explanation.importances[:_MOST_DRIVERS]
    rows = [[name, f"{share:.0%}"] for name, share in drivers if share >= 0.005]
    caption = "Shares of how much the differences between actions move when a feature is shuffled."
    if not explanation.targets:
        caption = "Choosing case by case was not shown to pay, nor the ranking to beat a random one."
        caption += " What moves this policy's choices may be noise, so it is not listed."
        rows = [["none shown", ""]]
    elif not rows:
        rows = [["none", ""]]
        caption = "The choice is the same for all rows, or the features are sparse and have no names."
    tables.append(TextTable("What drives the choice", ["feature", "share"], rows, caption=caption))
    if not explanation.targets:
        return tables
    groups = [
        [g.action, f"{g.share:.0%}", f"{spell_effect(g.effect)} over {g.against}", g.who]
        for g in explanation.groups
    ]
    caption = f"Gains in {outcome} a row, with 95% intervals, on held-out rows of the training log."
    caption += " Each was decided by a policy fitted without it. The shares are the saved policy's."
    if not explanation.trusted:
        caption += " That log got no verdict, so do not rely on them."
    if groups:
        header = ["action", "rows", "gain", "who"]
        tables.append(TextTable("Who gets each action", header, groups, caption=caption, labels=4))
    return tables


def rule_lines(rule: Rule, encoder: Encoder, actions: Sequence[str]) -> list[tuple[str, str]]:
    """For each leaf, the condition that leads to it, in words, and its action."""
    return [(_path_words(steps, encoder), actions[action]) for steps, action in _paths(rule.root)]


def _path_words(steps: tuple[Step, ...], encoder: Encoder) -> str:
    known = {split.feature for split, left in steps if left != split.gaps_left}
    words = (
        split_words(split, left, encoder).removesuffix(_OR_MISSING if split.feature in known else "")
        for split, left in _needed(steps)
    )
    return " and ".join(words) or "everyone"


def _paths(node: Split | Leaf, steps: tuple[Step, ...] = ()) -> Iterator[tuple[tuple[Step, ...], int]]:
    if isinstance(node, Leaf):
        yield steps, int(node.rewards.argmax())
    else:
        yield from _paths(node.left, (*steps, (node, True)))
        yield from _paths(node.right, (*steps, (node, False)))


def _needed(steps: tuple[Step, ...]) -> Iterator[Step]:
    """The steps that no later step implies, as `age <= 30` implies `age <= 50`."""
    for place, (split, left) in enumerate(steps):
        later_steps = [step for step in steps[place + 1 :] if step[0].feature == split.feature]
        if not any(_implies(*step, split, left) for step in later_steps):
            yield split, left


def _implies(later: Split, later_left: bool, earlier: Split, earlier_left: bool) -> bool:
    edges = np.array([later.threshold, earlier.threshold, *later.values, *earlier.values])
    cells = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), [np.nan]])
    return bool((earlier.sends_left(cells) == earlier_left)[later.sends_left(cells) == later_left].all())


def origin_of(name: str, encoder: Encoder) -> tuple[Derived | None, str]:
    origins = ((derived, derived.names[name]) for derived in encoder.derived if name in derived.names)
    return next(origins, (None, ""))


def categories_opposite_missing(split: Split, column: TextColumn) -> list[int]:
    """The categories that a split sends to the other side from missing and unseen values."""
    return np.flatnonzero(split.sends_left(np.array(column.ranks, np.float64)) != split.gaps_left).tolist()


def split_words(split: Split, left: bool, encoder: Encoder) -> str:
    if encoder.indices is not None:
        return f"feature {encoder.indices[split.feature]} {_comparison(split, left)}"
    column = encoder.columns[split.feature]
    derived, part = origin_of(column.name, encoder)
    if isinstance(column, TextColumn):
        apart = categories_opposite_missing(split, column)
        if len(apart) > _MOST_LISTED:
            apart.sort(key=column.ranks.__getitem__)
        shown = [repr(column.spelling(n)) for n in apart]
        return f"{column.name} {_is_among(shown or ['known'], left != split.gaps_left)}"
    sides = split.sends_left(np.array([0.0, 1.0])) == left
    if derived and derived.kind != "date":
        return f"{derived.column} {'has' if sides[1] else 'lacks'} the word {part!r}"
    if abs(split.threshold) > LARGEST_NUMBER and not split.values:
        return f"{column.name} is {'missing' if left == split.gaps_left else 'known'}"
    missing = _OR_MISSING if column.flagged and left == split.gaps_left else ""
    if derived and part == DAY_NUMBER:
        return f"{derived.column} {_comparison(split, left, spell_day)}{missing}"
    condition = f"is {int(sides[1])}" if column.yes_or_no and sides.sum() == 1 else _comparison(split, left)
    return f"{column.name} {condition}{missing}"


def spell_number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _comparison(split: Split, left: bool, spell: Callable[[float], str] = spell_number) -> str:
    if split.values:
        return _is_among([spell(value) for value in split.values], left)
    return f"{'<=' if left else '>'} {spell(split.threshold)}"


def _is_among(values: Sequence[str], inside: bool) -> str:
    if len(values) == 1:
        return f"is {values[0]}" if inside else f"is not {values[0]}"
    which = "one" if inside else "none"
    if len(values) > _MOST_LISTED:
        return f"is {which} of {len(values):,} values ({', '.join(values[:_EXAMPLES])}, ...)"
    return f"is {which} of ({', '.join(values)})"
