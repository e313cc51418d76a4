"""Open a file that may be compressed, or the one table in a zip or tar archive."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from otree_cli.core.errors import InputError, listing
from otree_cli.core.limits import past_unpacking_limit, unpacking_limit

_HONEST_RATIO = 100
"""A file that is packed no tighter than this may unpack to any size, as a large log must."""
_SUSPICIOUS_BYTES = 2**23
"""Once a stream has unpacked this much more than the honest ratio explains, all of it is measured."""
_MOST_LAYERS = 4
_ZIP = b"PK\x03\x04"
_CODECS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
NOT_A_TABLE = re.compile(
    r"(?i)(^|/)(__MACOSX/|[._][^/]*$|(readme|licen[cs]e)[^/]*$)|\.(md|pdf|html?|docx?|png|jpe?g)$"
)
DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_measured: set[Hashable] = set()
"""The streams that were unpacked to their end within the limit. A command opens its file several times."""


class Opened(NamedTuple):
    file: IO[bytes]
    name: str
    """The name of what is inside, without an ending such as .gz."""
    position: Callable[[], int]
    """How far the disk has been read."""


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[Opened]:
    """Open a file's content, under any layers of packing."""
    check_file(path)
    with contextlib.ExitStack() as stack:
        disk = stack.enter_context(path.open("rb"))
        plain = opened = Opened(disk, path.name, disk.tell)
        zipped = disk.peek(4).startswith(_ZIP)
        try:
            for _ in range(_MOST_LAYERS):
                if not (inner := _unpack(path, opened, stack)):
                    break
                opened = inner
            opened.file.seek(0)
            yield opened
        except (*DAMAGE, NotImplementedError) as error:
            message = f"{path}: the packed data is cut off or damaged ({error}). Copy the file again."
            raise InputError(message) from None
        except (OSError, RuntimeError) as error:
            if opened is plain and not zipped:
                raise
            raise InputError(f"{path} cannot be unpacked ({error}).") from None


def read_pieces(path: Path, size: int, largest: int = 0) -> Iterator[tuple[bytes, int]]:
    """The content in pieces, each with how far the disk has been read.

    The first has about `size` bytes, and they double up to any `largest` size.
    """
    with open_bytes(path) as opened:
        while piece := opened.file.read(_to_line_end(opened.file, size)):
            yield piece, opened.position()
            size = max(size, min(2 * size, largest))


def _to_line_end(file: IO[bytes], size: int) -> int:
    """A size at which a plain file's next piece ends a line, so that no reader need copy it to mend one."""
    if not isinstance(getattr(file, "raw", None), io.FileIO):
        return size
    start = file.tell()
    file.seek(start + size)
    size += file.read(2**13).find(b"\n") + 1
    file.seek(start)
    return size


def read_bytes(path: Path) -> io.BytesIO:
    """The whole content, for a library that cannot take it in pieces."""
    content = io.BytesIO()
    content.writelines(piece for piece, _ in read_pieces(path, 2**20))
    content.seek(0)
    return content


def _unpack(path: Path, outer: Opened, stack: contextlib.ExitStack) -> Opened | None:
    """Take off one layer of packing, if there is one."""
    file = outer.file
    file.seek(0)
    head = file.read(262)
    file.seek(0)
    if codec := next((codec for mark, codec in _CODECS.items() if re.match(mark, head)), None):
        name = re.sub(r"(?i)\.(gz|bz2|xz)$", "", outer.name)
        stream = _CheckedStream(path, stack.enter_context(codec(file)), head, outer.position)
        return Opened(io.BufferedReader(stream), name, outer.position)
    if head.startswith(_ZIP):
        archive = stack.enter_context(zipfile.ZipFile(file))
        _check_size(path, sum(member.file_size for member in archive.infolist()), path.stat().st_size)
        if "[Content_Types].xml" in archive.namelist():  # A workbook.
            return None
        name = _only_table(path, [member.filename for member in archive.infolist() if not member.is_dir()])
        return Opened(stack.enter_context(archive.open(name)), name, outer.position)
    if head[257:] == b"ustar":
        bundle = stack.enter_context(tarfile.open(fileobj=file))  # noqa: SIM115
        name = _only_table(path, [member.name for member in bundle if member.isfile()])
        _check_size(path, bundle.getmember(name).size, path.stat().st_size)  # A member may be sparse.
        return Opened(cast(IO[bytes], bundle.extractfile(name)), name, outer.position)
    return None


def check_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file.")
    if not path.exists():
        raise InputError(f"{path}: no such file.")
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save it as a file, or give - for standard input.")


def _only_table(path: Path, names: list[str]) -> str:
    tables = [name for name in names if not NOT_A_TABLE.search(name)]
    if len(tables) != 1:
        raise InputError(
            f"{path} holds {len(tables):,} files that may be tables: {listing(tables) or 'none'}. "
            "Unpack it, and give the one that you want, or all that make up the log."
        )
    return tables[0]


def _check_size(path: Path, unpacked: int, packed: int) -> None:
    if unpacked > max(unpacking_limit(), _HONEST_RATIO * packed):
        raise past_unpacking_limit(path)


class _CheckedStream(io.RawIOBase):
    """The content of gzip, bzip2 or xz, which state no size. So it is checked as it is read or skipped."""

    def __init__(self, path: Path, file: IO[bytes], head: bytes, position: Callable[[], int]) -> None:
        self._path = path
        self._file = file
        self._position = position
        self._key = (path.resolve(), path.stat().st_mtime_ns, head)
        self._excess = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        before = self._position()
        piece = self._read(len(buffer))
        buffer[: len(piece)] = piece
        self._excess = max(0, self._excess + len(piece) - _HONEST_RATIO * (self._position() - before))
        if self._excess > _SUSPICIOUS_BYTES and self._key not in _measured:
            here = self.tell()
            self.seek(0, io.SEEK_END)  # This refuses a bomb before anything has spent time on parsing it.
            self.seek(here)
            _measured.add(self._key)
        return len(piece)

    def tell(self) -> int:
        return self._file.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            self.seek(sys.maxsize)
        target = offset if whence == io.SEEK_SET else self.tell() + offset
        if target < self.tell():
            self._file.seek(target)
        while self.tell() < target and self._read(target - self.tell()):
            pass
        return self.tell()

    def _read(self, size: int) -> bytes:
        piece = self._file.read(min(size, 2**20))
        _check_size(self._path, self.tell(), self._position())
        return piece
