"""Keep users' text harmless wherever it is shown."""

import re


def printable(text: str) -> str:
    """Show control characters rather than let them act on a terminal or break a table."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: repr(match[0])[1:-1], text)
