"""Open a file that may be compressed, or the one table in a zip or tar archive."""

import bz2
import contextlib
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from otree_cli.core.errors import InputError, listing
from otree_cli.core.limits import past_unpacking_limit, unpacking_limit

_HONEST_RATIO = 100
"""A file that is packed no tighter than this may unpack to any size, as a large log must."""
_CODECS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_NO_TABLE = re.compile(
    r"(?i)(^|/)(__MACOSX/|[._][^/]*$|(readme|licen[cs]e)[^/]*$)|\.(md|pdf|html?|docx?|png|jpe?g)$"
)
DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


@dataclass(frozen=True)
class Opened:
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
        file: IO[bytes] = disk
        name, magic = path.name, disk.peek(10)
        try:
            if codec := next((codec for mark, codec in _CODECS.items() if magic.startswith(mark)), None):
                file, name = stack.enter_context(codec(disk)), re.sub(r"(?i)\.(gz|bz2|xz)$", "", name)
            if magic.startswith(b"PK\x03\x04"):
                archive = stack.enter_context(zipfile.ZipFile(disk))
                if sum(member.file_size for member in archive.infolist()) > _most_bytes(path):
                    raise past_unpacking_limit(path)
                if "[Content_Types].xml" not in archive.namelist():  # Else a workbook.
                    name = _only_table(path, [m.filename for m in archive.infolist() if not m.is_dir()])
                    file = stack.enter_context(archive.open(name))
            elif file is not disk:
                _check_unpacked_size(path, file, disk)
            file.seek(0)
            if file.read(262)[257:] == b"ustar":
                file.seek(0)
                bundle = stack.enter_context(tarfile.open(fileobj=file))
                name = _only_table(path, [member.name for member in bundle if member.isfile()])
                file = cast(IO[bytes], bundle.extractfile(name))
            file.seek(0)
            yield Opened(file, name, disk.tell)
        except (*DAMAGE, NotImplementedError) as error:
            raise InputError(
                f"{path}: the packed data is cut off or damaged ({error}). Copy the file again."
            ) from None
        except (OSError, RuntimeError) as error:
            if file is disk and not magic.startswith(b"PK"):
                raise
            raise InputError(f"{path} cannot be unpacked ({error}).") from None


def check_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file.")
    if not path.exists():
        raise InputError(f"{path}: no such file.")
    if not path.is_file():
        raise InputError(
            f"{path} is a pipe or a device. Save it as a file, or give - to read standard input."
        )


def size_of(path: Path) -> int:
    return sum(part.stat().st_size for part in (path.rglob("*") if path.is_dir() else [path]))


def _only_table(path: Path, names: list[str]) -> str:
    tables = [name for name in names if not _NO_TABLE.search(name)]
    if len(tables) != 1:
        raise InputError(
            f"{path} holds {len(tables):,} files that may be tables: {listing(tables) or 'none'}. "
            f"Unpack it, and "
            "give the one that you want, or all that make up the log."
        )
    return tables[0]


def _most_bytes(path: Path) -> int:
    return max(unpacking_limit(), _HONEST_RATIO * path.stat().st_size)


def _check_unpacked_size(path: Path, file: IO[bytes], disk: IO[bytes]) -> None:
    """These formats do not state it, so skim for as long as the data is packed suspiciously tight."""
    unpacked, most = 0, _most_bytes(path)
    while (piece := file.read(2**20)) and (unpacked := unpacked + len(piece)) > _HONEST_RATIO * (
        disk.tell() - 2**17
    ):
        if unpacked > most:
            raise past_unpacking_limit(path)
