"""Open a file that may be compressed, or the one table in a zip or tar archive."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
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
_READ_AHEAD = 2**17
"""The most that a decompressor takes from the disk before it needs it."""
_STRETCH = 2**23
"""Unpacked bytes between two looks at how tight the data is."""
_MOST_LAYERS = 4
_ZIP = b"PK\x03\x04"
_CODECS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
NO_TABLE = re.compile(
    r"(?i)(^|/)(__MACOSX/|[._][^/]*$|(readme|licen[cs]e)[^/]*$)|\.(md|pdf|html?|docx?|png|jpe?g)$"
)
DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_measured: set[Hashable] = set()
"""The large files that were skimmed to their end. A command opens its file several times."""


class Opened(NamedTuple):
    file: IO[bytes]
    name: str
    """Of what is inside, without the compression's ending."""
    position: Callable[[], int]
    """How far the disk has been read."""


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[Opened]:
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


def read_pieces(path: Path, size: int) -> Iterator[tuple[bytes, int]]:
    """The content, and how far the disk has been read.

    Data that is packed tight may follow an ordinary start. Then the whole is measured before more is used.
    """
    with open_bytes(path) as opened:
        unpacked = 0
        most = _most_bytes(path)
        measured = False
        mark = 0
        position = 0
        while piece := opened.file.read(_to_line_end(opened.file, size)):
            if (unpacked := unpacked + len(piece)) > most:
                raise past_unpacking_limit(path)
            if unpacked - mark >= _STRETCH:
                if not measured and unpacked - mark > _HONEST_RATIO * (opened.position() - position):
                    with open_bytes(path) as again:
                        _check_unpacked_size(path, again, whole=True)
                    measured = True
                mark = unpacked
                position = opened.position()
            yield piece, opened.position()


def _to_line_end(file: IO[bytes], size: int) -> int:
    """A size at which a plain file's next piece ends a line, so that no reader need copy it to mend one."""
    if type(file) is not io.BufferedReader:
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
    if isinstance(file, gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile):
        _check_unpacked_size(path, outer)
    file.seek(0)
    head = file.read(262)
    file.seek(0)
    if codec := next((codec for mark, codec in _CODECS.items() if re.match(mark, head)), None):
        name = re.sub(r"(?i)\.(gz|bz2|xz)$", "", outer.name)
        return Opened(stack.enter_context(codec(file)), name, outer.position)
    if head.startswith(_ZIP):
        archive = stack.enter_context(zipfile.ZipFile(file))
        if sum(member.file_size for member in archive.infolist()) > _most_bytes(path):
            raise past_unpacking_limit(path)
        if "[Content_Types].xml" in archive.namelist():  # A workbook.
            return None
        name = _only_table(path, [member.filename for member in archive.infolist() if not member.is_dir()])
        return Opened(stack.enter_context(archive.open(name)), name, outer.position)
    if head[257:] == b"ustar":
        bundle = stack.enter_context(tarfile.open(fileobj=file))  # noqa: SIM115
        name = _only_table(path, [member.name for member in bundle if member.isfile()])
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
    tables = [name for name in names if not NO_TABLE.search(name)]
    if len(tables) != 1:
        raise InputError(
            f"{path} holds {len(tables):,} files that may be tables: {listing(tables) or 'none'}. "
            "Unpack it, and give the one that you want, or all that make up the log."
        )
    return tables[0]


def _most_bytes(path: Path) -> int:
    return max(unpacking_limit(), _HONEST_RATIO * path.stat().st_size)


def _check_unpacked_size(path: Path, opened: Opened, *, whole: bool = False) -> None:
    """These formats do not state it. Skim the `whole`, or for as long as the data is suspiciously tight."""
    status = path.stat()
    limit = unpacking_limit()
    key = (path.resolve(), opened.name, status.st_size, status.st_mtime_ns, limit)
    if key in _measured:
        return
    unpacked = 0
    while piece := opened.file.read(2**20):
        unpacked += len(piece)
        if not whole and unpacked <= _HONEST_RATIO * (opened.position() - _READ_AHEAD):
            return
        if unpacked > max(limit, _HONEST_RATIO * opened.position()):
            raise past_unpacking_limit(path)
    if unpacked > _STRETCH:
        _measured.add(key)
