"""A rule as one CASE expression, which reads each cell as `predict` does."""

import functools
import json
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from otree_cli.algorithms.rule.policy import Leaf, Rule, Split
from otree_cli.core.arrays import Bools
from otree_cli.core.errors import InputError, listing, printable
from otree_cli.features.column_encoding import TextColumn
from otree_cli.features.dates import DAY, MONTHS, NO_DATE, SPREADSHEET_DAYS_TO_1970, WEEKDAYS, compact_range
from otree_cli.features.derived import AGE, DAY_NUMBER, PUNCTUATION, Derived
from otree_cli.io.spelling import TRUTHS, escape_formula, fold, label_key, similar_labels
from otree_cli.logs.schema import AsWritten, Schema
from otree_cli.reports.explanation import categories_opposite_missing, origin_of, spell_number, split_words
from otree_cli.reports.sql_dialects import DIALECTS, Step

_ANSWERS = [[number, *(word for word in TRUTHS if TRUTHS[word] == int(number))] for number in "01"]
_CALENDAR_NUMBERS = {day: n % 7 for n, day in enumerate(WEEKDAYS, 1)}
_CALENDAR_NUMBERS |= {month: n for n, month in enumerate(MONTHS, 1)}
_LIST_MARKS = ",\"'"
_SIGMA = "\N{GREEK CAPITAL LETTER SIGMA}"
_INNER_SIGMA = "\N{GREEK SMALL LETTER SIGMA}"
_FINAL_SIGMA = "\N{GREEK SMALL LETTER FINAL SIGMA}"
_LIMITS = {
    "forms": "{title} lacks Unicode's NFKC. In {columns}, a form of a letter that the log did not have, such "
    "as a full-width one, may make a known value unseen.",
    "formatted": "The log wrote {columns} in a form that SQL does not read, such as 1,5 or $3 or "
    "31/01/2025. The table must hold plain numbers, or true dates.",
    "unrecorded": "This policy does not say how its log wrote {columns}. The table must hold plain "
    "numbers, or true dates.",
    "headers": "The SQL asks for {columns}, just as the log's header has it. Some loaders trim a name.",
    "digits": "{columns} must be text. As numbers, values such as 007 or 1.50 would lose their spelling.",
    "dates": "{columns} must hold dates, timestamps, ISO text, or numbers from 1974 on. A timestamp with a "
    "time zone is read in the session's zone, which must be the log's.",
    "sigma": "In {columns}, a capital sigma counts as a final one just where a word ends.",
    "sets": "{columns} must hold arrays, or lists as JSON text. The SQL splits an item at a comma, a quote, "
    "a bracket or a bar, so a part of such an item may be taken for a word.",
    "similar": "Some actions differ only in spelling, so {columns} must spell each exactly.",
    "lists": "Some actions have a comma, a quote, a bracket or a bar in their names, so {columns} must list "
    "them as a|b, and not in brackets.",
}


class Sql(NamedTuple):
    expression: str
    notes: list[str]
    """The cases in which the expression may decide unlike `predict`."""


def rule_sql(rule: Rule, schema: Schema, usable: Bools | None, dialect: str) -> Sql:
    """A rule as SQL. An action that is not `usable` is chosen only where a row allows no other."""
    if schema.encoder.indices is not None:
        raise InputError("This rule is on sparse features, which are no columns of a table.")
    writer = _Writer(schema, usable, dialect)
    return Sql(writer.case(rule.root), writer.notes())


class _Writer:
    def __init__(self, schema: Schema, usable: Bools | None, dialect: str) -> None:
        self._schema = schema
        self._usable = np.ones(len(schema.actions), bool) if usable is None else usable
        self._sql = DIALECTS[dialect]
        self._written = schema.as_written or AsWritten()
        self._limits: dict[str, dict[str, None]] = {}

    def notes(self) -> list[str]:
        return [
            _LIMITS[limit].format(title=self._sql.title, columns=listing(map(repr, columns)))
            for limit, columns in self._limits.items()
        ]

    def _note(self, limit: str, column: str) -> None:
        self._limits.setdefault(limit, {})[column] = None

    def case(self, node: Split | Leaf, indent: str = "") -> str:
        if isinstance(node, Leaf):
            return f"CASE WHEN 1 = 1 THEN {self._choice(node)} END"
        lines = ["CASE"]
        while isinstance(node, Split):
            left = node.left
            then = self._choice(left) if isinstance(left, Leaf) else self.case(left, indent + "    ")
            lines += [f"  {self._comment(node)}", f"  WHEN {self._test(node)}", f"  THEN {then}"]
            node = node.right
        return f"\n{indent}".join([*lines, f"  ELSE {self._choice(node)}", "END"])

    def _comment(self, split: Split) -> str:
        """The split in words, as a comment. Stars are replaced, so the log's text cannot end the comment."""
        words = printable(split_words(split, True, self._schema.encoder))
        return f"/* {words.replace('*', '_')} */"

    def _cell(self, column: str) -> str:
        header = dict(self._written.headers).get(column, column)
        if header != column:
            self._note("headers", header)
        return self._sql.name(header)

    def _test(self, split: Split) -> str:
        """The condition under which a row goes left. False and NULL go right."""
        column = self._schema.encoder.columns[split.feature]
        derived, part = origin_of(column.name, self._schema.encoder)
        sides = split.sends_left(np.array([0.0, 1.0]))
        if derived and derived.kind != "date":
            if sides[0] == sides[1]:
                return f"1 = {int(sides[0])}"
            has = (
                self._has_item(derived.column, part)
                if derived.kind == "set"
                else self._has_word(derived, part)
            )
            return has if sides[1] else f"NOT ({has})"
        source = derived.column if derived else column.name
        if source in self._written.formatted:
            self._note("formatted", source)
        elif not self._schema.as_written and (derived or not isinstance(column, TextColumn)):
            self._note("unrecorded", source)
        answers = np.flatnonzero(sides != split.gaps_left).tolist()
        if derived:
            number = self._date_part(derived, part)
            if isinstance(column, TextColumn):
                names = [column.categories[n] for n in categories_opposite_missing(split, column)]
                apart = [_CALENDAR_NUMBERS[name] for name in names]
                return _goes_left(_among(f"COALESCE({number}, -1)", map(str, apart)), split)
            if column.yes_or_no:
                return _goes_left(_among(f"COALESCE({number}, -1)", map(str, answers)), split)
            return _compare(number, split, split.threshold)
        if isinstance(column, TextColumn):
            apart = categories_opposite_missing(split, column)
            if apart and not self._sql.has_nfkc:
                self._note("forms", column.name)
            names = [column.categories[n] for n in apart]
            if any(map(_is_padded, names)):
                self._note("digits", column.name)
            typed = "".join(spelling for n in apart for spelling in column.spellings[n])
            return _goes_left(self._is_one_of(column.name, names, typed), split)
        if column.yes_or_no:
            words = [word for answer in answers for word in _ANSWERS[answer]]
            return _goes_left(self._is_one_of(column.name, [*words, "-0"] if 0 in answers else words), split)
        return self._number_test(column.name, split)

    def _number_test(self, column: str, split: Split) -> str:
        """The condition on a numeric column. A cell with no digit is missing: NULL, NaN, NA or empty."""
        threshold = split.threshold
        if column in self._written.singles and float(str(np.float32(threshold))) == threshold:
            threshold = max(threshold, float(np.float32(threshold)))  # A table may hold them widened.
        cell = self._cell(column)
        number = f"CASE WHEN {self._sql.has_digit(cell)} THEN {self._sql.trimmed_double(cell)} END"
        return _compare(number, split, threshold)

    def _is_one_of(self, column: str, categories: Sequence[str], typed: str = "") -> str:
        sql = self._sql
        forms = list(dict.fromkeys(form for name in categories for form in (name, escape_formula(name))))
        steps = self._folding(forms, typed)
        steps += sql.squeeze() if " " in "".join(forms) else [sql.trim]
        value = sql.chain(sql.text(self._cell(column)), steps)
        test = _among(value, map(sql.literal, forms))
        if whole := [f"{name}." for name in categories if name.lstrip("-").isdecimal()]:  # 7.00 is 7.
            return test + " OR " + _among(f"RTRIM({value}, '0')", map(sql.literal, whole))
        return test

    def _folding(self, folded: Sequence[str], typed: str) -> list[Step]:
        """Steps that do as `fold` does to the letters of these texts, and to any that were `typed` so."""
        sql = self._sql
        decomposed = unicodedata.normalize("NFD", "\n".join(folded))
        letters = [letter for letter, parts in _changing_letters().items() if parts in decomposed]
        normalized = {c: unicodedata.normalize("NFKC", c) for c in sorted(set(typed)) if not c.isspace()}
        changes = {old: new for old, new in normalized.items() if old != new}
        steps = [] if sql.has_nfkc else sql.translate(changes)
        steps += sql.compose(letters)
        return steps + sql.translate({c: fold(c) for c in letters if fold(c) != c})

    def _has_word(self, words: Derived, word: str) -> str:
        column = words.column
        sql = self._sql
        steps: list[Step] = [sql.trim, *sql.translate(dict.fromkeys(PUNCTUATION, " "))]
        steps.append(lambda text: f"' ' || {text} || ' '")
        if _INNER_SIGMA in word or _FINAL_SIGMA in word:
            self._note("sigma", column)
            steps.append(sql.replace(f"{_SIGMA} ", f"{_FINAL_SIGMA} "))
        capitals = [c for c in _changing_letters() if c != c.lower() and c.lower() in word]
        steps += sql.translate({c: c.lower() for c in capitals})
        return sql.contains(sql.chain(sql.text(self._cell(column)), steps), f" {word} ")

    def _has_item(self, column: str, word: str) -> str:
        """Whether a list has a word. It may be JSON text or an array, whose items may have no quotes."""
        sql = self._sql
        self._note("sets", column)
        marks = dict.fromkeys(sql.list_brackets + _LIST_MARKS + "\\", "|")
        spelled = json.dumps(word, ensure_ascii=False).translate(str.maketrans(marks))
        sought = spelled.replace(" |", "|").replace("| ", "|")
        steps = [*sql.translate(marks), *self._folding([word], ""), *sql.squeeze(), *self._bars()]
        return sql.contains(sql.chain(sql.text(self._cell(column)), steps), sought)

    def _bars(self) -> list[Step]:
        """Steps that put a bar at both ends of a text, and take away the spaces beside each bar."""
        return [
            lambda text: f"'|' || {text} || '|'",
            self._sql.replace(" |", "|"),
            self._sql.replace("| ", "|"),
        ]

    def _date_part(self, dates: Derived, part: str) -> str:
        """A date's weekday, month, hour, day or age, by the clock as written."""
        sql = self._sql
        moment = self._moment(dates)
        if part == "weekday":
            return sql.weekday(f"SUBSTR({moment}, 1, 10)")
        if part == DAY_NUMBER:
            return f"{sql.to_epoch(f'SUBSTR({moment}, 1, 10)')} / {DAY}"
        if part == AGE and dates.time:
            time, date = (sql.to_epoch(f"SUBSTR({one}, 1, 19)") for one in (self._moment(dates.time), moment))
            return f"({time} - {date}) / {DAY}"
        return f"CAST(SUBSTR({moment} || ' 00', {6 if part == 'month' else 12}, 2) AS INTEGER)"

    def _moment(self, dates: Derived) -> str:
        """A date as ISO text. A number's size tells compact dates, days, seconds and finer units apart."""
        if dates.column in self._written.formatted:
            self._note("formatted", dates.column)
        self._note("dates", dates.column)
        sql = self._sql
        cell = self._cell(dates.column)
        text = sql.iso_text(cell)
        number = sql.double(cell)
        units = " ".join(
            f"WHEN ABS({number}) <= 1e{11 + 3 * n} THEN {number} / 1e{3 * n - 3}" for n in (1, 2)
        )
        milliseconds = (
            f"CASE WHEN {number} BETWEEN 1 AND 1e6 THEN ({number} - {SPREADSHEET_DAYS_TO_1970}) * {DAY}e3 "
            f"WHEN ABS({number}) <= 1e11 THEN {number} * 1e3 {units} ELSE {number} / 1e6 END"
        )
        moment = sql.from_epoch(milliseconds)
        if dates.compact:
            ranges = (f"{number} BETWEEN {low} AND {high}" for low, high in map(compact_range, dates.compact))
            digits = f"CAST(CAST({number} AS BIGINT) AS TEXT) || '000000'"
            moment = (
                f"CASE WHEN {' OR '.join(ranges)} THEN {sql.from_digits(digits)} "
                f"WHEN {number} NOT IN {NO_DATE} THEN {moment} END"
            )
        return f"CASE WHEN {text} LIKE '____-__-__%' THEN {text} WHEN {sql.has_digit(cell)} THEN {moment} END"

    def _choice(self, leaf: Leaf) -> str:
        """The leaf's best action among those that the row allows, or NULL if it allows none."""
        sql = self._sql
        ranked = [self._schema.actions[action] for action in np.lexsort((-leaf.rewards, ~self._usable))]
        column = self._schema.roles.eligible
        if column is None:
            return sql.literal(ranked[0])
        forms, value, steps = self._listed(column)

        def first_allowed(listed: str) -> str:
            tests = (
                " OR ".join(sql.contains(listed, f"|{form}|") for form in forms[name]) for name in ranked
            )
            pairs = zip(tests, map(sql.literal, ranked), strict=True)
            return f"CASE {' '.join(f'WHEN {test} THEN {action}' for test, action in pairs)} END"

        return sql.chain(value, steps, first_allowed)

    def _listed(self, column: str) -> tuple[dict[str, list[str]], str, list[Step]]:
        """Each action's spellings, and the expression and steps that turn a cell into `|a|b|`."""
        sql = self._sql
        actions = self._schema.actions
        value = sql.text(self._cell(column))
        marks = sql.list_brackets + _LIST_MARKS
        if set(f"{marks}|\\") & set("".join(actions)):
            self._note("lists", column)
        else:
            opens = _among(f"SUBSTR({sql.trim(value)}, 1, 1)", map(sql.literal, sql.list_brackets[::2]))
            barred = sql.chain(value, sql.translate(dict.fromkeys(marks, "|")))
            value = f"CASE WHEN {opens} THEN {barred} ELSE {value} END"
        bars = self._bars()
        if similar_labels(actions):
            self._note("similar", column)
            return {name: [" ".join(name.split())] for name in actions}, value, [*sql.squeeze(), *bars]
        if not sql.has_nfkc:
            self._note("forms", column)
        forms = {name: _spellings(name) for name in actions}
        all_forms = [form for spellings in forms.values() for form in spellings]
        folding = self._folding(all_forms, "".join(actions))
        return forms, value, [*folding, *sql.squeeze(), *bars, sql.replace(".|", "|")]


def _is_padded(category: str) -> bool:
    """Whether a category is a number that a numeric column would spell another way, as 007 is."""
    number = label_key(category)
    return isinstance(number, float) and spell_number(number) != category


def _spellings(action: str) -> list[str]:
    """An action as typed, as a spreadsheet's text, as JSON and as a number: folded, with no final stop."""
    forms = [action, escape_formula(action)]
    if not action.isascii():
        forms.append(json.dumps(action)[1:-1])
    if isinstance(number := label_key(action), float):
        forms += [spell_number(number), repr(number)]
    return list(dict.fromkeys(fold(form).removesuffix(".") for form in forms))


@functools.cache
def _changing_letters() -> dict[str, str]:
    """Each letter that has a case to lose or an accent, with its folded and decomposed form."""
    letters = (chr(code) for code in range(0x30000))
    changing = (
        c for c in letters if c != c.casefold() or c != c.lower() or not unicodedata.is_normalized("NFD", c)
    )
    return {c: unicodedata.normalize("NFD", c.casefold()) for c in changing if not c.isspace()}


def _compare(number: str, split: Split, threshold: float) -> str:
    test = _among(number, map(_double, split.values)) if split.values else f"{number} <= {_double(threshold)}"
    return f"COALESCE({test}, TRUE)" if split.gaps_left else test


def _goes_left(test: str, split: Split) -> str:
    """The condition for going left, given a test for the values that do not go with missing ones."""
    return f"NOT ({test})" if split.gaps_left else test


def _among(value: str, literals: Iterable[str]) -> str:
    listed = ", ".join(literals)
    return f"{value} IN ({listed})" if listed else "1 = 0"


def _double(number: float) -> str:
    """A number as a literal. With no exponent, DuckDB would read a decimal, and round a long one twice."""
    text = spell_number(number)
    return f"{text}e0" if len(text) > 15 and "e" not in text else text
