"""Turn a text file, however it was saved, into blocks of whole UTF-8 lines."""

import codecs
import contextlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from otree_cli.core.arrays import Ints
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_LINE_BYTES
from otree_cli.io.archives import read_pieces
from otree_cli.io.table import Dialect

BLOCK_BYTES = 2**21
_DETECTED = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
"""A detector that may choose among all encodings often misses."""
_CONTROL_BYTES = bytes([*range(9), *range(14, 26), *range(28, 32)])


@dataclass(frozen=True)
class Block:
    """Whole lines, each ending in a line feed. `position` counts the bytes read from disk so far."""

    data: bytes
    first_line: int
    ends: Ints
    """Where each line feed is."""
    position: int

    @classmethod
    def of(cls, data: bytes, first_line: int, position: int) -> "Block":
        return cls(data, first_line, np.flatnonzero(np.frombuffer(data, np.uint8) == 10), position)

    @property
    def line_count(self) -> int:
        return len(self.ends)

    def lines(self) -> list[str]:
        return self.data.decode().split("\n")[:-1]


def read_blocks(path: Path, dialect: Dialect | None = None, size: int = BLOCK_BYTES) -> Generator[Block]:
    """Read plain or packed text, with any line ends."""
    line = 1
    rest = b""
    dialect = dialect or Dialect()
    try:
        for piece, position in _pieces(path, dialect, size):
            # A carriage return at the very end may be half of a CRLF.
            cut = 1 + (piece.rfind(b"\n") if b"\n" in piece else piece.rfind(b"\r", 0, -1))
            if len(rest) + (piece.find(b"\n") if cut else len(piece)) > MAX_LINE_BYTES:
                raise InputError(f"{path}, line {line}: longer than the limit of {MAX_LINE_BYTES:,} bytes.")
            if not cut:
                rest += piece
                continue
            block = _block(b"".join((rest, memoryview(piece)[:cut])), line, position)
            line = line + block.line_count
            rest = piece[cut:]
            yield block
    except UnicodeError:
        raise InputError(
            f"{path}: not {dialect.encoding} text, from line {line} or later. Give its --encoding."
        ) from None
    if rest := rest.rstrip(b"\x1a"):
        yield _block(rest + b"\n", line, path.stat().st_size)


def read_lines(path: Path, dialect: Dialect) -> Iterator[tuple[int, str]]:
    """Each line with its number."""
    for block in read_blocks(path, dialect):
        yield from enumerate(block.lines(), block.first_line)


def first_lines(path: Path, dialect: Dialect, count: int) -> list[str]:
    lines: list[str] = []
    with contextlib.closing(read_blocks(path, dialect, 2**18)) as blocks:
        for block in blocks:
            lines += block.lines()
            if len(lines) >= count or block.position > MAX_LINE_BYTES:
                break
    return lines[:count]


def _pieces(path: Path, dialect: Dialect, size: int) -> Iterator[tuple[bytes, int]]:
    """UTF-8, and how far the disk has been read. Plain ASCII needs no encoding, and says nothing of it."""
    decoder = None
    for number, (piece, position) in enumerate(read_pieces(path, size)):
        if not dialect.encoding and not (piece.isascii() and b"\0" not in piece[:400]):
            dialect.encoding = _detect(piece, path, dialect)
        if dialect.encoding:
            decoder = decoder or codecs.getincrementaldecoder(dialect.encoding)()
        # A few control bytes are ordinary: fixed-width exports pad text with NULs.
        head = b"" if number else piece[:4096].decode(dialect.encoding or "ascii", "ignore").encode()
        if len(head.translate(None, _CONTROL_BYTES)) < 0.95 * len(head):
            raise InputError(f"{path}, line 1: binary content, not text. Export the data as CSV.")
        yield decoder.decode(piece).replace("\ufeff", "").encode() if decoder else piece, position
    if decoder:
        decoder.decode(b"", final=True)


def _detect(piece: bytes, path: Path, dialect: Dialect) -> str:
    import chardet

    encoding = chardet.detect(piece, max_bytes=len(piece), include_encodings=_DETECTED)["encoding"] or "utf-8"
    if not encoding.lower().startswith("utf-8"):
        dialect.notices["encoding"] = f"{path} was read as {encoding}. If that is wrong, give --encoding."
    return encoding


def _block(data: bytes, first_line: int, position: int) -> Block:
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        data = data.replace(b"\0", b"")
    return Block.of(data, first_line, position)
