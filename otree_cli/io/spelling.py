"""How people spell numbers, missing values, dates and labels in a cell."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"})
MISSING_TEXT = MISSING - {"na"}
"""Among words, `NA` is North America, Namibia or sodium."""
MISSING_NUMBER = MISSING | {"none", "-", "."}
WHOLE_FLOATS = 2**53
"""Past this, floats round whole numbers, and long ids would merge."""
TRUTHS = {"yes": 1.0, "y": 1.0, "true": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "false": 0.0, "f": 0.0}

_CURRENCY = re.compile(r"^([-+]?) ?[$€£¥₹] ?| ?[$€£¥₹]$")
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+(?!e)|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[-+]?\d{1,4})?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_NO_NUMBER = re.compile(r"[a-df-z:]")
"""This rules most words, ids and times out at once."""
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)?"
_DATE = re.compile(
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d)"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:(?:t|,? ){_TIME})?|{_TIME}"
    r"|(?:19|20)\d{6}[t ]\d\d:?\d\d(?::?\d\d)?z?"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d.*)?)?")
_TWELVE_HOURS = re.compile(r"\d ?[ap]m", re.IGNORECASE)
_SIGNED_AMOUNT = re.compile(r"[-+](?:[$€£]?[\d.,]+(?:[eE][-+]?\d+)?(?: ?%|[$€£])?(?:[ \w%])*)?")


def fold(text: str) -> str:
    """The form in which two spellings of one name or category are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fold_all(texts: list[str]) -> list[str]:
    """`fold` of each text, without the quote that escapes a formula. Plain ASCII takes no loop."""
    joined = "|".join(texts)
    is_plain = joined.isascii() and joined.isprintable() and joined.count("|") == len(texts) - 1
    if is_plain and not any(odd in f"|{joined}|" for odd in ("|'", "| ", " |", "  ")):
        lower = joined.lower()
        return texts if lower == joined else lower.split("|")
    return [fold(unescape_formula(text)) for text in texts]


fold_name = functools.lru_cache(2**14)(fold)
"""`fold` with a cache, for names, which come again and again."""


def tidy(text: str) -> str:
    """A label as typed, less the spaces around it, with its accents in one standard form."""
    return unicodedata.normalize("NFC", text.strip())


def encodable(text: str) -> str:
    """The text with `?` for each half of a surrogate pair, which JSON can spell and no encoding can hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def parse_number(text: str, decimal: str) -> float | None:
    """Read a folded cell with the given decimal mark, or return None if it is no such number."""
    if _NO_NUMBER.search(text):
        return None
    text = text.replace("\u2212", "-")
    if text.startswith("(") and text.endswith(")"):  # An accountant's minus sign.
        text = "-" + text[1:-1]
    percent = text.endswith("%")
    text = _CURRENCY.sub(r"\1", text.removesuffix("%").rstrip())
    if not _NUMBER[decimal].fullmatch(text):
        return None
    plain = re.sub(rf"[^-+\de{decimal}]", "", text).replace(",", ".")
    return float(Decimal(plain) / 100) if percent else float(plain)


def has_currency(text: str) -> bool:
    return _CURRENCY.search(text) is not None


@functools.lru_cache(maxsize=2**12)
def is_number(text: str) -> bool:
    folded = fold(text)
    return any(parse_number(folded, mark) is not None for mark in _NUMBER)


def is_date(folded: str) -> bool:
    return _DATE.fullmatch(folded) is not None


def is_iso(text: str) -> bool:
    return bool(_ISO.fullmatch(text)) and not _TWELVE_HOURS.search(text, 18)


@functools.lru_cache(maxsize=2**14)
def label_key(label: str) -> float | str:
    """A key that labels share if they probably mean the same: `1` and `1.0`, or `Email` and `email.`."""
    folded = fold(label)
    number = parse_number(folded, ".")
    return folded.rstrip(".") if number is None or abs(number) >= WHOLE_FLOATS else number


def lookalikes(labels: Iterable[str]) -> str:
    """The first two labels that differ in spelling alone, as `'a' and 'A'`; or nothing if none do."""
    seen: dict[float | str, str] = {}
    for label in labels:
        if (other := seen.setdefault(label_key(label), label)) != label:
            return f"{other!r} and {label!r}"
    return ""


def similar_labels(labels: Iterable[str]) -> str:
    """A sentence on the `lookalikes`, or nothing if there are none."""
    return (pair := lookalikes(labels)) and f"{pair} count as different. If they are one, spell them alike"


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Sort labels: numbers by size, and then words by the alphabet."""
    return sorted(labels, key=lambda label: (isinstance(key := label_key(label), str), key, label))


def escape_formula(text: str) -> str:
    """Put a quote before text that a spreadsheet would run. `unescape_formula` undoes it."""
    return "'" + text if _is_formula(text.lstrip("'")) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _is_formula(text.lstrip("'")) else text


def _is_formula(text: str) -> bool:
    text = text.lstrip()
    return text.startswith(("=", "+", "-", "@")) and not _SIGNED_AMOUNT.fullmatch(text)


def match_labels(labels: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each label's position among the known ones, or -1. `1.0` finds `1` if nothing is spelled exactly so."""
    exact = {name: position for position, name in enumerate(known)}
    if all(label in exact for label in labels):
        return [exact[label] for label in labels]
    loose = {label_key(name): position for position, name in enumerate(known)}
    return [exact.get(label, loose.get(label_key(label), -1)) for label in labels]
