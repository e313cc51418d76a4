"""An explanation as tables, and its rule in the user's own columns and values, as lines and as SQL."""

import math
import string
from collections.abc import Iterator, Sequence

import numpy as np

from otree_cli.core.errors import InputError
from otree_cli.core.limits import LARGEST_NUMBER
from otree_cli.features.encoding import MOST_SET_VALUES, Encoder, TextColumn
from otree_cli.features.selection import MONTHS, PUNCTUATION, WEEKDAYS, Derived
from otree_cli.io.spelling import TRUTHS
from otree_cli.models.explanation import Explanation
from otree_cli.models.rule import Leaf, Rule, Split
from otree_cli.reports.text_table import TextTable

_MOST_DRIVERS = 8
_TRUE = ("1", "1.0", *(word for word, value in TRUTHS.items() if value))
_FALSE = ("0", "0.0", *(word for word, value in TRUTHS.items() if not value))
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_CALENDAR_NUMBERS = {day: n % 7 for n, day in enumerate(WEEKDAYS, 1)}  # STRFTIME counts from Sunday.
_CALENDAR_NUMBERS |= {month: n for n, month in enumerate(MONTHS, 1)}
Step = tuple[Split, bool]
"""A split, and whether the way goes left."""


def spell_effect(effect: Sequence[float]) -> str:
    """With two digits of its interval's width, and every sign showing."""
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
    rows = [[name, f"{share:.0%}"] for name, share in explanation.drivers[:_MOST_DRIVERS] if share >= 0.005]
    caption = "Shares of how much the differences between actions move when a feature is shuffled."
    if not explanation.targets:
        caption = "Choosing case by case was not shown to pay, nor the ranking to beat a random one."
        caption += " What moves this policy's choices may be noise, so it is not listed."
        return [
            *tables,
            TextTable("What drives the choice", ["feature", "share"], [["none shown", ""]], caption=caption),
        ]
    if not rows:
        rows = [["none", ""]]
        caption = "The choice is the same for all rows, or the features are sparse and have no names."
    tables.append(TextTable("What drives the choice", ["feature", "share"], rows, caption=caption))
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
    """For each leaf, who ends there, and their action."""
    return [
        (" and ".join(_words(*step, encoder) for step in _needed(steps)) or "everyone", actions[action])
        for steps, action in _paths(rule.root)
    ]


def rule_sql(rule: Rule, encoder: Encoder, actions: Sequence[str], eligible: str | None = None) -> str:
    """Each test is true or false and never null, so a gap goes where `predict` sends it."""
    if encoder.indices is not None:
        raise InputError("This rule is on sparse features, which are no columns of a table.")

    def choice(leaf: Leaf) -> str:
        ranked = [_literal(actions[action]) for action in np.argsort(-leaf.rewards, kind="stable")]
        if eligible is None:
            return ranked[0]
        listed = f"'|' || REPLACE(REPLACE({_name(eligible)}, ' |', '|'), '| ', '|') || '|'"
        tests = (f"WHEN REPLACE({listed}, '|' || {own} || '|', '') <> {listed} THEN {own}" for own in ranked)
        return f"CASE {' '.join(tests)} END"

    def expression(node: Split | Leaf, indent: str) -> str:
        if isinstance(node, Leaf):
            return choice(node)
        left, right = (expression(side, indent + "    ") for side in (node.left, node.right))
        lines = ["CASE", f"  WHEN {_test(node, encoder)}", f"  THEN {left}", f"  ELSE {right}", "END"]
        return f"\n{indent}".join(lines)

    if isinstance(rule.root, Leaf):
        return f"CASE WHEN 1 = 1 THEN {choice(rule.root)} END"
    return expression(rule.root, "")


def _paths(node: Split | Leaf, steps: tuple[Step, ...] = ()) -> Iterator[tuple[tuple[Step, ...], int]]:
    if isinstance(node, Leaf):
        yield steps, int(node.rewards.argmax())
    else:
        yield from _paths(node.left, (*steps, (node, True)))
        yield from _paths(node.right, (*steps, (node, False)))


def _needed(steps: tuple[Step, ...]) -> Iterator[Step]:
    """Without the steps that a later one implies, as `age <= 30` does `age <= 50`."""
    for place, (split, left) in enumerate(steps):
        later_steps = [(later, way) for later, way in steps[place + 1 :] if later.feature == split.feature]
        if not any(_implies(later, way, split, left) for later, way in later_steps):
            yield split, left


def _implies(one: Split, way: bool, other: Split, left: bool) -> bool:
    marks = np.array([one.threshold, other.threshold, *one.values, *other.values])
    cells = np.concatenate([marks, np.nextafter(marks, np.inf), np.nextafter(marks, -np.inf), [np.nan]])
    return bool((other.sends_left(cells) == left)[one.sends_left(cells) == way].all())


def _origin(name: str, encoder: Encoder) -> tuple[Derived | None, str]:
    origins = ((derived, derived.names[name]) for derived in encoder.derived if name in derived.names)
    return next(origins, (None, ""))


def _apart_from_gaps(split: Split, column: TextColumn) -> list[int]:
    """The categories that do not go where gaps and unseen values do."""
    codes = np.where(np.array(column.ranks) < MOST_SET_VALUES, column.ranks, np.nan)
    return np.flatnonzero(split.sends_left(codes) != split.gaps_left).tolist()


def _words(split: Split, left: bool, encoder: Encoder) -> str:
    if encoder.indices is not None:
        return f"feature {encoder.indices[split.feature]} {_comparison(split, left)}"
    column = encoder.columns[split.feature]
    derived, part = _origin(column.name, encoder)
    if isinstance(column, TextColumn):
        shown = [repr(column.spelling(n)) for n in _apart_from_gaps(split, column)]
        return f"{column.name} {_is_among(shown or ['known'], left != split.gaps_left)}"
    sides = split.sends_left(np.array([0.0, 1.0])) == left
    if derived and derived.kind == "words":
        return f"{derived.column} {'has' if sides[1] else 'lacks'} the word {part!r}"
    if abs(split.threshold) > LARGEST_NUMBER and not split.values:
        return f"{column.name} is {'missing' if left == split.gaps_left else 'known'}"
    told = f"is {int(sides[1])}" if column.yes_or_no and sides.sum() == 1 else _comparison(split, left)
    missing = " (or is missing)" if column.flagged and left == split.gaps_left else ""
    return f"{column.name} {told}{missing}"


def _comparison(split: Split, left: bool) -> str:
    if split.values:
        return _is_among([_number(value) for value in split.values], left)
    return f"{'<=' if left else '>'} {_number(split.threshold)}"


def _is_among(values: Sequence[str], inside: bool) -> str:
    if len(values) == 1:
        return f"is {values[0]}" if inside else f"is not {values[0]}"
    return f"is {'one' if inside else 'none'} of ({', '.join(values)})"


def _test(split: Split, encoder: Encoder) -> str:
    """Whether a row goes left."""
    column = encoder.columns[split.feature]
    derived, part = _origin(column.name, encoder)
    cell = _name(derived.column if derived else column.name)
    if derived and derived.kind == "words":
        for mark in PUNCTUATION:
            cell = f"REPLACE({cell}, {_literal(mark)}, ' ')"
        text = f"' ' || LOWER(COALESCE({cell}, '')) || ' '"
        sides = split.sends_left(np.array([0.0, 1.0]))
        if sides[0] == sides[1]:
            return f"1 = {int(sides[0])}"
        forms = _lowered([part, part.upper(), part.capitalize()])
        has = " OR ".join(f"REPLACE({text}, {_literal(f' {form} ')}, '') <> {text}" for form in forms)
        return has if sides[1] else f"NOT ({has})"
    if derived:  # Standard SQL has no weekday, and SQLite no EXTRACT.
        pattern = {"weekday": "%w", "month": "%m", "hour": "%H"}[part]
        cell = f"CAST(STRFTIME('{pattern}', SUBSTR({cell}, 1, 19)) AS INTEGER)"
    if isinstance(column, TextColumn):
        apart = _apart_from_gaps(split, column)
        if derived:
            numbers = [str(_CALENDAR_NUMBERS[column.categories[n]]) for n in apart]
            return _among(f"COALESCE({cell}, -1)", numbers, not split.gaps_left)
        return _among(_as_text(cell), _spellings(column, apart), not split.gaps_left)
    if column.yes_or_no and not derived:
        sides = split.sends_left(np.array([0.0, 1.0])) != split.gaps_left
        words = [_literal(word) for value in np.flatnonzero(sides) for word in (_FALSE, _TRUE)[value]]
        return _among(_as_text(cell), words, not split.gaps_left)
    test = f"{cell} <= {_number(split.threshold)}"
    if split.values:
        test = _among(cell, [_number(value) for value in split.values], inside=True)
    return f"{cell} IS NULL OR {test}" if split.gaps_left else f"{cell} IS NOT NULL AND {test}"


def _spellings(column: TextColumn, categories: list[int]) -> list[str]:
    """A database may lower only ASCII, so other cases and the log's own spellings are listed too."""
    forms = []
    for n in categories:
        name = column.categories[n]
        forms += [name, name.upper(), name.title(), *(typed.strip(" ") for typed in column.spellings[n])]
        if name.isdecimal():
            forms.append(f"{name}.0")
    return [_literal(form) for form in _lowered(forms)]


def _lowered(forms: list[str]) -> list[str]:
    return list(dict.fromkeys(form.translate(_ASCII_LOWER) for form in forms))


def _as_text(cell: str) -> str:
    return f"LOWER(TRIM(COALESCE(CAST({cell} AS VARCHAR), '')))"


def _among(cell: str, values: Sequence[str], inside: bool) -> str:
    if not values:
        return f"1 = {int(not inside)}"
    return f"{cell} {'IN' if inside else 'NOT IN'} ({', '.join(values)})"


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
