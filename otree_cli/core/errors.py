"""What a user is told: errors, warnings and notices, and help with wording them."""

import difflib
import importlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from types import ModuleType

_MOST_CHOICES = 100
"""A list of choices is given whole up to this length, which only a user's own names pass."""


class InputError(ValueError):
    """A file, option or argument is wrong. The message names the cause and the remedy."""


@dataclass(frozen=True)
class LogWarning:
    """A warning about a log. The `code` is for programs, and stays the same from release to release."""

    code: str
    message: str


class Caution(LogWarning):
    """A mild case of a warning that would withhold the verdict. With this one, the verdict stands."""


@dataclass(frozen=True)
class Failure:
    """The failure of one piece of work, which does not stop the others."""

    place: str
    cause: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join the first few items, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or lists them if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    most = len(by_folded) if len(by_folded) <= _MOST_CHOICES else 14
    return f"Choose from: {listing(by_folded.values(), most)}." if by_folded else "There are none."


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(
            f"{purpose} needs the {extra!r} extra. Run: pip install {package} "
            f"(or, in a checkout, pip install '.[{extra}]')"
        ) from None


def check_whole(name: str, value: object, low: int, high: int = 2**31 - 1) -> None:
    """Refuse a setting that is not a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}.")


def check_number(name: str, value: object, low: float, high: float, *, above: bool = False) -> None:
    """Refuse a setting outside [low, high], or outside (low, high] if it must be `above` low."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else float("nan")
    if not low <= number <= high or (above and number == low):
        start = f"above {low:g} and at most" if above else f"from {low:g} to"
        raise InputError(f"{name} must be a number {start} {high:g}, not {value!r}.")


def check_flag(name: str, value: object) -> None:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}.")


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a setting that is not one of the named choices."""
    names = list(choices)
    if value not in names:
        raise InputError(f"Unknown {name} {value!r}. {suggestion(str(value), names)}")


class Listener:
    """Receives notices and progress, and ignores them. The command line has a subclass that prints."""

    def notice(self, message: str) -> None:
        """Something that the user should know, but that is no result."""

    def progress(self, task: str, done: int, total: int, *, in_bytes: bool = False) -> None:
        """`done` out of `total` steps of a task are finished."""


def printable(text: str) -> str:
    """Show control characters rather than let them act on a terminal or break a table."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: repr(match[0])[1:-1], text)
