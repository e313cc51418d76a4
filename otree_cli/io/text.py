"""Turn a text file, however it was saved, into blocks of whole UTF-8 lines."""

import codecs
import contextlib
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from otree_cli.core.arrays import Array, Ints
from otree_cli.core.compiling import kernel
from otree_cli.core.errors import InputError
from otree_cli.core.instructions import WINDOW, bytes_between, count_bits, empty, trailing_zeros
from otree_cli.core.limits import MAX_LINE_BYTES
from otree_cli.io.archives import read_pieces
from otree_cli.io.table import Table

BLOCK_BYTES = 2**21
_GROWTH = 4
_SAMPLE_BYTES = 2**18
_LINE_FEED = 10
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")


@dataclass(frozen=True)
class Block:
    """Whole lines, each ending in a line feed. `position` counts the bytes read from disk so far."""

    source: str
    data: bytes
    first_line: int = 1
    position: int = 0
    notices: dict[str, str] = field(default_factory=dict)

    @cached_property
    def ends(self) -> Ints:
        """The position of each line feed."""
        return line_ends(np.frombuffer(self.data, np.uint8))

    def lines(self) -> list[str]:
        return self.data.decode().split("\n")[:-1]

    def table(self, columns: dict[str, Array], lines: Ints, **more: Any) -> Table:
        return Table(self.source, columns, lines, position=self.position, notices=self.notices, **more)


@kernel
def count_between(text: Array, low: int, high: int) -> int:
    """How many bytes are from `low` to `high`."""
    whole = len(text) - len(text) % WINDOW
    count = 0
    for start in range(0, whole, WINDOW):
        count += count_bits(bytes_between(text, start, low, high))
    for place in range(whole, len(text)):
        count += low <= text[place] <= high
    return count


@kernel
def line_ends(text: Array) -> Ints:
    """The position of each line feed. NumPy would take a tenth of the time of a whole fit to find them."""
    ends = empty(count_between(text, _LINE_FEED, _LINE_FEED) + 1, np.int64)
    count = 0
    whole = len(text) - len(text) % WINDOW
    for start in range(0, whole, WINDOW):
        found = bytes_between(text, start, _LINE_FEED, _LINE_FEED)
        while found:
            ends[count] = start + np.int64(trailing_zeros(found))
            count += 1
            found &= found - np.uint64(1)
    for place in range(whole, len(text)):
        ends[count] = place
        count += text[place] == _LINE_FEED
    return ends[:count]


def read_blocks(path: Path, encoding: str | None = None, size: int = 0) -> Generator[Block]:
    """Read plain or packed text in blocks that end where a line does.

    They have about `size` bytes. By default they grow, since a caller may need only the first, and each
    has a fixed cost.
    """
    pieces = read_pieces(path, size) if size else read_pieces(path, BLOCK_BYTES, _GROWTH * BLOCK_BYTES)
    notices: dict[str, str] = {}
    line = 1
    rest = b""
    try:
        for piece, position in _utf8_pieces(path, pieces, encoding, notices):
            # A carriage return at the very end may be half of a CRLF.
            cut = 1 + (piece.rfind(b"\n") if b"\n" in piece else piece.rfind(b"\r", 0, -1))
            if len(rest) + (piece.find(b"\n") if cut else len(piece)) > MAX_LINE_BYTES:
                raise InputError(f"{path}, line {line}: longer than the limit of {MAX_LINE_BYTES:,} bytes.")
            if not cut:
                rest += piece
                continue
            whole = b"".join((rest, memoryview(piece)[:cut])) if rest or cut < len(piece) else piece
            block = Block(str(path), _tidy(whole), line, position, notices)
            line += len(block.ends)
            rest = piece[cut:]
            yield block
    except UnicodeError:
        cause = f"not {encoding} text" if encoding else "binary content, or text in an unknown encoding"
        remedy = "Export the data as CSV, or give its --encoding."
        raise InputError(f"{path}, line {line} or later: {cause}. {remedy}") from None
    if rest := rest.rstrip(b"\x1a"):  # Ctrl-Z ends a file of DOS.
        yield Block(str(path), _tidy(rest + b"\n"), line, path.stat().st_size, notices)


def without_fences(lines: Iterable[str]) -> list[str]:
    """Blank the Markdown fences that come with pasted text. Only a reader knows which lines are in quotes."""
    return ["" if line.startswith("```") else line for line in lines]


def first_lines(path: Path, encoding: str | None, count: int) -> list[str]:
    lines: list[str] = []
    with contextlib.closing(read_blocks(path, encoding, _SAMPLE_BYTES)) as blocks:
        for block in blocks:
            lines += block.lines()
            if len(lines) >= count or block.position > MAX_LINE_BYTES:
                break
    return lines[:count]


def _utf8_pieces(
    path: Path, pieces: Iterable[tuple[bytes, int]], encoding: str | None, notices: dict[str, str]
) -> Iterator[tuple[bytes, int]]:
    """The pieces, recoded as UTF-8. A detected encoding other than UTF-8 is named in `notices`."""
    decoder = None
    for piece, position in pieces:
        # ASCII passes as it is: importing chardet takes 45 ms, and decoding copies each piece twice.
        if not encoding and not _is_ascii(piece):
            encoding = _detect(piece)
            if not encoding.lower().startswith("utf-8"):
                notices["encoding"] = f"{path} was read as {encoding}. If that is wrong, give --encoding."
        if encoding:
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            piece = decoder.decode(piece).replace("\ufeff", "").encode()
        yield piece, position
    if decoder:
        decoder.decode(b"", final=True)


def _is_ascii(piece: bytes) -> bool:
    """Whether a piece is ASCII, with no NULs of UTF-16 or 32. NumPy is five times as quick as `isascii`."""
    return bool(np.frombuffer(piece, np.uint8).max() < 128) and b"\0" not in piece[:400]


def _detect(piece: bytes) -> str:
    """The encoding of the first sample that is not ASCII, so that the size of the pieces changes nothing."""
    import chardet

    samples = (piece[start : start + _SAMPLE_BYTES] for start in range(0, len(piece), _SAMPLE_BYTES))
    sample = next(sample for sample in samples if not _is_ascii(sample))
    # Left to choose among all encodings, chardet often misses.
    found = chardet.detect(sample, max_bytes=len(sample), include_encodings=(*_UNICODE, "cp1252"))
    return found["encoding"] or "utf-8"


def _tidy(data: bytes) -> bytes:
    """End each line with a line feed alone, and drop the NULs with which fixed-width exports pad text."""
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.replace(b"\0", b"") if b"\0" in data else data
