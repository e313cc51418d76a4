"""The few operations on a cell that a rule needs, in the SQL of each database.

They work on a cell's text, so they suit a column of any type. A transpiler cannot stand in for them: SQLite
has no TRANSLATE, NORMALIZE or regular expressions to transpile to.
"""

import itertools
import string
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce

Step = Callable[[str], str]
"""A function that wraps one SQL expression in another."""
_SPACES = [code for code in range(0x3001) if chr(code).isspace()]
_INLINE_STEPS = 6
"""SQLite's parser has a short stack, so a longer chain goes into a WITH clause, so many steps at a time."""


class SqlDialect:
    """What DuckDB and PostgreSQL share. Their LOWER depends on the locale, so it is never used."""

    title: str
    has_nfkc = False
    list_brackets = "[]"
    _character = "CHR"
    _space: str

    def name(self, column: str) -> str:
        return '"' + column.replace('"', '""') + '"'

    def literal(self, text: str) -> str:
        """A string literal. Unprintable characters are given by number, so that pasting cannot lose them."""
        parts = []
        for shows, run in itertools.groupby(text, lambda c: c.isprintable()):
            if shows:
                parts.append("'" + "".join(run).replace("'", "''") + "'")
            else:
                parts += [f"{self._character}({ord(character)})" for character in run]
        return " || ".join(parts) or "''"

    def text(self, cell: str) -> str:
        return f"COALESCE(CAST({cell} AS TEXT), '')"

    def iso_text(self, cell: str) -> str:
        return self.trim(self.text(cell))

    def double(self, cell: str) -> str:
        """A cell as a double, by way of text, so that 0.1 in single precision is 0.1."""
        return f"CAST(CAST({cell} AS TEXT) AS DOUBLE PRECISION)"

    def trimmed_double(self, cell: str) -> str:
        return f"CAST({self.trim(f'CAST({cell} AS TEXT)')} AS DOUBLE PRECISION)"

    def has_digit(self, cell: str) -> str:
        raise NotImplementedError

    def contains(self, text: str, part: str) -> str:
        return f"STRPOS({text}, {self.literal(part)}) > 0"

    def trim(self, text: str) -> str:
        return f"REGEXP_REPLACE({text}, '^{self._space}+|{self._space}+$', '', 'g')"

    def squeeze(self) -> list[Step]:
        """Steps that trim a text, and turn each run of white space into one space."""
        return [lambda text: f"TRIM(REGEXP_REPLACE({text}, '{self._space}+', ' ', 'g'))"]

    def compose(self, letters: Iterable[str]) -> list[Step]:
        """Steps that join accents to their letters, at least for these `letters`."""
        raise NotImplementedError

    def replace(self, old: str, new: str) -> Step:
        return lambda text: f"REPLACE({text}, {self.literal(old)}, {self.literal(new)})"

    def translate(self, changes: Mapping[str, str]) -> list[Step]:
        steps = [self.replace(old, new) for old, new in changes.items() if len(new) != 1]
        if single := {old: new for old, new in changes.items() if len(new) == 1}:
            olds, news = (self.literal("".join(side)) for side in (single, single.values()))
            steps.append(lambda text: f"TRANSLATE({text}, {olds}, {news})")
        return steps

    def chain(self, value: str, steps: Sequence[Step], last: Step = str) -> str:
        """Apply the steps in turn. Only the `last` step may name its argument more than once."""
        return last(reduce(lambda value, step: step(value), steps, value))

    def from_epoch(self, milliseconds: str) -> str:
        """A Unix time as ISO text, in UTC."""
        raise NotImplementedError

    def from_digits(self, digits: str) -> str:
        """ISO text from the first 14 digits of a text such as 20240106123000."""
        return rf"REGEXP_REPLACE({digits}, '^(....)(..)(..)(..)(..)(..).*', '\1-\2-\3 \4:\5:\6')"

    def to_epoch(self, moment: str) -> str:
        """ISO text with no zone as seconds since 1970, in a double."""
        return f"CAST(EXTRACT(EPOCH FROM CAST({moment} AS TIMESTAMP)) AS DOUBLE PRECISION)"

    def weekday(self, date: str) -> str:
        """A date's weekday, from 0 for Sunday."""
        return f"EXTRACT(DOW FROM CAST({date} AS DATE))"


class DuckDB(SqlDialect):
    title = "DuckDB"
    _space = r"[\t-\r\x1c-\x1f\x85\pZ]"

    def has_digit(self, cell: str) -> str:
        return f"REGEXP_MATCHES(CAST({cell} AS TEXT), '[0-9]')"

    def compose(self, letters: Iterable[str]) -> list[Step]:
        return [] if "".join(letters).isascii() else [lambda text: f"NFC_NORMALIZE({text})"]

    def from_epoch(self, milliseconds: str) -> str:
        return f"CAST(EPOCH_MS(CAST({milliseconds} AS BIGINT)) AS TEXT)"


class PostgreSQL(SqlDialect):
    title = "PostgreSQL"
    has_nfkc = True
    list_brackets = "[]{}"
    _space = r"[\t-\r\u001c- \u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"

    def iso_text(self, cell: str) -> str:
        """Goes through JSON, since a cast would follow the setting DateStyle."""
        return self.trim(f"(TO_JSON({cell}) #>> '{{}}')")

    def has_digit(self, cell: str) -> str:
        return f"CAST({cell} AS TEXT) ~ '[0-9]'"

    def compose(self, letters: Iterable[str]) -> list[Step]:
        return [lambda text: f"NORMALIZE({text}, NFKC)"]

    def from_epoch(self, milliseconds: str) -> str:
        moment = f"TO_TIMESTAMP(ROUND({milliseconds}) / 1000) AT TIME ZONE 'UTC'"
        return f"TO_CHAR({moment}, 'YYYY-MM-DD HH24:MI:SS')"


class SQLite(SqlDialect):
    title = "SQLite"
    _character = "CHAR"

    def name(self, column: str) -> str:
        """Uses backticks: in double quotes, a column that the table lacks would be taken for text."""
        return "`" + column.replace("`", "``") + "`"

    def double(self, cell: str) -> str:
        return f"CAST({cell} AS REAL)"

    def trimmed_double(self, cell: str) -> str:
        """Trims only text cells, since a number cast to text keeps only 15 digits."""
        return self.double(f"CASE TYPEOF({cell}) WHEN 'text' THEN {self.trim(cell)} ELSE {cell} END")

    def has_digit(self, cell: str) -> str:
        return f"{cell} GLOB '*[0-9]*'"

    def contains(self, text: str, part: str) -> str:
        return f"INSTR({text}, {self.literal(part)}) > 0"

    def trim(self, text: str) -> str:
        return f"TRIM({text}, CHAR({','.join(map(str, _SPACES))}))"

    def squeeze(self) -> list[Step]:
        """Lacking regular expressions, marks each space with a tab, and drops those that another follows."""
        spaces = [self.replace(chr(code), " ") for code in _SPACES if code != ord(" ")]
        runs = [self.replace(" ", " \t"), self.replace("\t ", ""), self.replace("\t", "")]
        return [self.trim, *spaces, *runs]

    def compose(self, letters: Iterable[str]) -> list[Step]:
        """Replaces the longest forms first, so that a letter with two accents gets both."""
        pairs = {unicodedata.normalize("NFD", c): c for c in letters if unicodedata.is_normalized("NFC", c)}
        return [self.replace(old, pairs[old]) for old in sorted(pairs, key=len, reverse=True) if len(old) > 1]

    def translate(self, changes: Mapping[str, str]) -> list[Step]:
        capitals = {old for old in changes if old in string.ascii_uppercase}
        steps = [self.replace(old, new) for old, new in changes.items() if old not in capitals]
        return [*steps, lambda text: f"LOWER({text})"] if capitals else steps

    def chain(self, value: str, steps: Sequence[Step], last: Step = str) -> str:
        if len(steps) <= _INLINE_STEPS and last is str:
            return super().chain(value, steps)
        stages = [f"s0(v) AS (SELECT {value})"]
        for number, start in enumerate(range(0, len(steps), _INLINE_STEPS)):
            part = super().chain("v", steps[start : start + _INLINE_STEPS])
            stages.append(f"s{number + 1}(v) AS (SELECT {part} FROM s{number})")
        return f"(WITH {', '.join(stages)} SELECT {last('v')} FROM s{len(stages) - 1})"

    def from_epoch(self, milliseconds: str) -> str:
        return f"DATETIME(({milliseconds}) / 1000, 'unixepoch')"

    def from_digits(self, digits: str) -> str:
        parts = ", ".join(f"SUBSTR({digits}, {start}, 2)" for start in range(1, 14, 2))
        return f"PRINTF('%s%s-%s-%s %s:%s:%s', {parts})"

    def to_epoch(self, moment: str) -> str:
        return f"CAST(STRFTIME('%s', {moment}) AS REAL)"

    def weekday(self, date: str) -> str:
        return f"CAST(STRFTIME('%w', {date}) AS INTEGER)"


DIALECTS: dict[str, SqlDialect] = {"sqlite": SQLite(), "duckdb": DuckDB(), "postgres": PostgreSQL()}
