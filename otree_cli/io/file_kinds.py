"""What kind of file an output would replace, told from its first bytes and never from its name."""

import contextlib
import csv
import gzip
import io
import re
from enum import StrEnum
from pathlib import Path

from otree_cli.io.archives import DAMAGE
from otree_cli.io.formats import database

_HEAD_BYTES = 2**16
"""Enough for a table's first rows, and below the longest cell that the csv module reads."""
_SEPARATORS = ",\t;|"
"""The bar is also in each line of a Vowpal Wabbit log, which `simulate` writes in place of a table."""


class FileKind(StrEnum):
    """Each value completes the sentence "The file is ..."."""

    POLICY = "a policy"
    TABLE = "a table"
    PAGE = "an HTML page"
    IMAGE = "an image or a PDF"
    DATABASE = "a database"
    PARQUET = "a Parquet file"
    ZIP = "a workbook or a zip archive"
    TEXT = "plain text"
    BINARY = "a binary file"


_SIGNATURES = {
    rb"PK\x03\x04.{26}policy\.json": FileKind.POLICY,  # The first member, so a file that is cut off has it.
    rb"PK\x03\x04": FileKind.ZIP,
    re.escape(database.MAGIC): FileKind.DATABASE,
    rb"PAR1[\0-\x1f]": FileKind.PARQUET,
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|%PDF-": FileKind.IMAGE,
}
_PROLOGUE = r"(?is)\s*(?:<\?xml[^>]*>\s*|<!--.*?-->\s*)*+"
_OPENINGS = {
    _PROLOGUE + r"<(!doctype html|html|head|body)\b": FileKind.PAGE,
    _PROLOGUE + r"<(!doctype )?svg\b": FileKind.IMAGE,
    r'[\s\[]*\{\s*"': FileKind.TEXT,  # JSON, whose commas would pass for a table's.
}
_PROSE = re.compile(
    r"(?i)\s*(?:select|with|create|insert|import|from) +\S+ +\S|\s*(?:--|#) |[^\n|]*, [^\n|]*\s*$"
)
"""A query, a script or a note of one line, whose commas would pass for a table's."""


def kind_of(path: Path) -> FileKind | None:
    """The file's kind, or None if there is nothing to lose: no file, an empty one, a device or a pipe."""
    if not path.is_file() or not path.stat().st_size:
        return None
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"\x1f\x8b"):
        with contextlib.suppress(*DAMAGE), gzip.open(path) as unpacked:
            if _kind_of_head(unpacked.read(_HEAD_BYTES)) == FileKind.TABLE:
                return FileKind.TABLE
        return FileKind.BINARY
    return _kind_of_head(head)


def _kind_of_head(head: bytes) -> FileKind:
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    encoding = "utf-16" if head.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    text = head.decode(encoding, "replace")
    if "\0" in text:
        return FileKind.BINARY
    for opening, kind in _OPENINGS.items():
        if re.match(opening, text):
            return kind
    return FileKind.TABLE if _is_table(text, is_cut=len(head) == _HEAD_BYTES) else FileKind.TEXT


def _is_table(text: str, is_cut: bool) -> bool:
    """Whether one separator splits every row, or the text is one column under a header of one word."""
    for separator in _SEPARATORS:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        widths = [len(row) for row in rows if row]
        if is_cut and len(widths) > 1:
            widths.pop()
        if min(widths, default=0) > 1 and not _PROSE.match(text):
            return True
        if separator == "," and set(widths) == {1} and re.match(r"\w+\r?\n", text):
            return True
    return False
