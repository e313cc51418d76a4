"""Turn a text file, however it was saved, into blocks of whole UTF-8 lines."""

import codecs
import contextlib
import gzip
import io
import zlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from otree_cli.core.arrays import Ints
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_LINE_BYTES

BLOCK_BYTES = 2**21
_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL_BYTES = bytes([*range(9), *range(14, 26), *range(28, 32)])


@dataclass(frozen=True)
class Block:
    """Whole lines, each ending in a line feed. `position` counts the bytes read from disk so far."""

    data: bytes
    first_line: int
    ends: Ints
    """Where each line feed is."""
    position: int

    @property
    def line_count(self) -> int:
        return len(self.ends)

    def lines(self) -> list[str]:
        return self.data.decode().split("\n")[:-1]


def check_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file.")
    if not path.exists():
        raise InputError(f"{path}: no such file.")
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save it as a file, which can be read twice.")


def read_blocks(path: Path, size: int = BLOCK_BYTES) -> Generator[Block]:
    """Read plain or gzipped text in UTF-8, UTF-16, UTF-32 or Windows-1252, with any line ends."""
    check_file(path)
    line, rest = 1, b""
    try:
        for piece, position in _pieces(path, size):
            # A carriage return at the very end may be half of a CRLF.
            cut = 1 + (piece.rfind(b"\n") if b"\n" in piece else piece.rfind(b"\r", 0, -1))
            if len(rest) + (piece.find(b"\n") if cut else len(piece)) > MAX_LINE_BYTES:
                raise InputError(f"{path}, line {line}: longer than the limit of {MAX_LINE_BYTES:,} bytes.")
            if not cut:
                rest += piece
                continue
            block = _block(b"".join((rest, memoryview(piece)[:cut])), line, position)
            line, rest = line + block.line_count, piece[cut:]
            yield block
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(
            f"{path}: the gzip data is cut off or damaged, at line {line} or later. Copy the file again."
        ) from None
    except UnicodeError:
        raise InputError(f"{path}: broken UTF-16 or UTF-32 text, at line {line} or later.") from None
    if rest := rest.rstrip(b"\x1a"):
        yield _block(rest + b"\n", line, path.stat().st_size)


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number."""
    for block in read_blocks(path):
        yield from enumerate(block.lines(), block.first_line)


def first_lines(path: Path, count: int = 200) -> list[str]:
    lines: list[str] = []
    with contextlib.closing(read_blocks(path, 2**18)) as blocks:
        for block in blocks:
            lines += block.lines()
            if len(lines) >= count or block.position > MAX_LINE_BYTES:
                break
    return lines[:count]


def _pieces(path: Path, size: int) -> Iterator[tuple[bytes, int]]:
    with path.open("rb") as disk:
        file: io.BufferedIOBase = gzip.GzipFile(fileobj=disk) if disk.peek(2)[:2] == b"\x1f\x8b" else disk
        piece = file.read(size)
        encoding = _wide_encoding(piece)
        if encoding is None:
            _refuse_binary(path, piece[:4096])
            piece = piece.removeprefix(codecs.BOM_UTF8)
        decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
        while piece:
            yield decoder.decode(piece).encode() if decoder else piece, disk.tell()
            piece = file.read(size)
        if decoder:
            decoder.decode(b"", final=True)


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _WIDE_MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0:400:2], head[1:400:2]
    if odd.count(0) > 0.7 * len(odd) and even.count(0) < 0.1 * len(even):
        return "utf-16-le"
    if even.count(0) > 0.7 * len(even) and odd.count(0) < 0.1 * len(odd):
        return "utf-16-be"
    return None


def _refuse_binary(path: Path, head: bytes) -> None:
    # A few control bytes are ordinary: fixed-width exports pad text with NULs.
    if len(head) - len(head.translate(None, _CONTROL_BYTES)) > 0.05 * len(head):
        raise InputError(f"{path}, line 1: binary content, not text. Export the data as CSV.")


def _block(data: bytes, first_line: int, position: int) -> Block:
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        data = data.replace(b"\0", b"")
    if not data.isascii():
        data = data.decode("utf-8", "otree-windows-1252").replace("\ufeff", "").encode()
    return Block(data, first_line, np.flatnonzero(np.frombuffer(data, np.uint8) == 10), position)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("otree-windows-1252", _as_windows_1252)
