"""Write files so that a crash leaves the earlier one whole, and so that a spreadsheet runs nothing."""

import contextlib
import csv
import errno
import glob
import gzip
import io
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, TextIO

from otree_cli.core.errors import InputError
from otree_cli.io.database import is_database
from otree_cli.io.spelling import escape_formula


def check_destination(path: Path, *inputs: Path) -> None:
    """Refuse, before any work, a file that cannot be written or would replace an input."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    for other in inputs:
        if path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve():
            raise InputError(f"{path} is also an input or output, and would be replaced. Choose a new name.")
    _refuse_database(path)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not _is_device(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {path}: {folder} is not a folder that you can write to.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write under a temporary name, and rename once all is on disk. The earlier file's mode is kept."""
    _refuse_database(path)
    try:
        if _is_device(path):
            with path.open("wb") as device:
                yield device
        else:
            yield from _replace(path.resolve())
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and error.filename is None:
            error.filename = str(path)
        raise


def _replace(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name[:100]}.otree-"
    for stale in path.parent.glob(f"{glob.escape(prefix)}*.tmp"):
        import psutil

        writer = stale.name.removeprefix(prefix).partition("-")[0]
        if writer.isdecimal() and not psutil.pid_exists(int(writer)):  # It was killed.
            stale.unlink(missing_ok=True)
    temporary = path.with_name(f"{prefix}{os.getpid()}-{uuid.uuid4().hex[:8]}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing_text(path: Path) -> Iterator[TextIO]:
    """`replacing` for UTF-8 text, compressed if the name ends in .gz."""
    with replacing(path) as file, contextlib.ExitStack() as stack:
        target: BinaryIO | gzip.GzipFile = file
        if path.suffix.lower() == ".gz":
            target = stack.enter_context(gzip.GzipFile("", "wb", fileobj=file, mtime=0))
        text = io.TextIOWrapper(target, encoding="utf-8", newline="")
        try:
            yield text
        finally:
            text.detach()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def _refuse_database(path: Path) -> None:
    if is_database(path):
        raise InputError(f"{path} is a database, whose events would be lost. Choose a new name.")


def _is_device(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


class CsvWriter:
    """Writes columns a chunk at a time. `escaped` counts the formulas that it put a quote before."""

    def __init__(self, file: TextIO, *, raw: bool = False, separator: str = ",") -> None:
        self._writer = csv.writer(file, lineterminator="\n", delimiter=separator)
        self._raw = raw
        self._started = False
        self.escaped = 0

    def write(self, columns: Mapping[str, Sequence[str]]) -> None:
        if not self._started:
            self._writer.writerow(self._escape(list(columns)))
            self._started = True
        self._writer.writerows(zip(*map(self._escape, columns.values()), strict=True))

    def _escape(self, cells: Sequence[str]) -> Sequence[str]:
        changes = {} if self._raw else {c: safe for c in set(cells) if (safe := escape_formula(c)) != c}
        if not changes:
            return cells
        self.escaped += sum(cell in changes for cell in cells)
        return [changes.get(cell, cell) for cell in cells]


@contextlib.contextmanager
def writing_csv(path: Path | None, raw: bool, notify: Callable[[str], None]) -> Iterator[CsvWriter]:
    """Write CSV to a file, which is replaced only once it is whole, or with no path to standard output."""
    suffixes = [suffix.lower() for suffix in path.suffixes] if path else []
    if suffixes and suffixes[-1] in (".xlsx", ".parquet", ".json", ".jsonl"):
        raise InputError(f"{path}: the output is CSV. Give a name that ends in .csv, .tsv or .csv.gz.")
    with replacing_text(path) if path else contextlib.nullcontext(sys.stdout) as file:
        writer = CsvWriter(file, raw=raw, separator="\t" if ".tsv" in suffixes else ",")
        yield writer
    if writer.escaped:
        notify(
            f"{writer.escaped:,} cell(s) that a spreadsheet would run as a formula now start with a quote, "
            "which otree removes when it reads them. --raw writes them as they are."
        )
