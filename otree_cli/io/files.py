"""Write files so that a crash or a full disk leaves the earlier file whole."""

import contextlib
import errno
import glob
import gzip
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

from otree_cli.core.errors import InputError


def check_destination(path: Path, *inputs: Path) -> None:
    """Refuse, before any work, a file that cannot be written or would replace an input."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    for other in inputs:
        if path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve():
            raise InputError(
                f"{path} is also an input or another output, and would be overwritten. Choose another name."
            )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not _is_device(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {path}: {folder} is not a folder that you can write to.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write under a temporary name, and rename once all is on disk. The earlier file's mode is kept."""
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


def _is_device(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()
