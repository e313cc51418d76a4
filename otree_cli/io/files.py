"""Write files so that nothing is lost to a slip or a crash."""

import contextlib
import errno
import filecmp
import glob
import gzip
import io
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, TextIO

from otree_cli.core.errors import InputError
from otree_cli.io.file_kinds import FileKind, kind_of
from otree_cli.io.permissions import NO_LIMITS, Limits, limits_of, paths_among, set_permissions

EARLIER = ".otree-earlier"


def check_destination(path: Path, kind: FileKind, *others: object) -> None:
    """Refuse, before any work, a file that cannot be written, is among the `others` or is of another kind."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if any(is_same_file(path, other) for other in paths_among(*others)):
        raise InputError(f"{path} is also an input or output, and would be replaced. Choose a new name.")
    _refuse_other_kind(path, kind)
    if _is_device(path):
        return
    written = _followed(path)
    for place in (written, written.parent / EARLIER / written.name) if path.exists() else (written,):
        folder = next(parent for parent in place.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"Cannot write {path}: {folder} is not a folder that you can write to.")


def is_same_file(path: Path, other: Path) -> bool:
    return path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve()


@dataclass(frozen=True)
class Output:
    """A file to write. It replaces only a file of its kind, and only once all of it is on disk."""

    path: Path
    kind: FileKind
    limits: Limits = NO_LIMITS
    notify: Callable[[str], None] | None = None
    """If given, a file with other content is kept before it is replaced, and this is told where."""

    def write(self, content: bytes) -> None:
        with self.open() as file:
            file.write(content)

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        _refuse_other_kind(self.path, self.kind)
        try:
            if _is_device(self.path):
                with _Device(io.FileIO(self.path, "w")) as device:
                    yield device
            else:
                yield from self._replace(_followed(self.path))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and error.filename is None:
                error.filename = str(self.path)
            raise

    @contextlib.contextmanager
    def open_text(self) -> Iterator[TextIO]:
        """`open` for UTF-8 text, compressed if the name ends in .gz."""
        with self.open() as file, contextlib.ExitStack() as stack:
            target: BinaryIO | gzip.GzipFile = file
            if self.path.suffix.lower() == ".gz":
                target = stack.enter_context(gzip.GzipFile("", "wb", fileobj=file, mtime=0))
            text = io.TextIOWrapper(target, encoding="utf-8", newline="")
            try:
                yield text
            finally:
                text.detach()

    def _replace(self, path: Path) -> Iterator[BinaryIO]:
        temporary = _temporary_beside(path)
        try:
            usual = path.stat() if path.exists() else _status_if_new(temporary)
            # Whoever opens a file may go on reading it, so it is private until its group is known.
            with open(temporary, "xb", opener=partial(os.open, mode=0o600)) as file:
                set_permissions(temporary, usual, self.limits | limits_of(path))
                yield file
                file.flush()
                os.fsync(file.fileno())
            if self.notify and kind_of(path) and not filecmp.cmp(path, temporary, shallow=False):
                kept = keep_earlier(path.parent, [path.name])
                self.notify(f"The earlier {self.path} is kept as {kept / path.name}")
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


class _Device(io.BufferedWriter):
    """A device has no positions. /dev/null claims to, which breaks a zip file's index."""

    def seekable(self) -> bool:
        return False

    def tell(self) -> int:
        raise io.UnsupportedOperation


def keep_earlier(folder: Path, names: Sequence[str]) -> Path:
    """Give these files a second name in a new folder, and return that. They stay where they are, too."""
    with contextlib.suppress(FileExistsError):
        (folder / EARLIER).mkdir()
        set_permissions(folder / EARLIER, folder.stat(), NO_LIMITS)  # All who write here must keep here.
    kept = folder / EARLIER / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"
    kept.mkdir()
    for name in names:
        original = (folder / name).resolve()
        try:
            (kept / name).hardlink_to(original)
        except OSError:  # The file system has no hard links, or the file is another user's.
            copy = Output(kept / name, FileKind.BINARY, limits_of(original))
            with original.open("rb") as source, copy.open() as target:
                shutil.copyfileobj(source, target)
    return kept


def _refuse_other_kind(path: Path, kind: FileKind) -> None:
    found = kind_of(path)
    if found not in (None, kind) and (kind, found) != (FileKind.TEXT, FileKind.TABLE):  # A table is text.
        raise InputError(f"{path} is {found}, and would be replaced by {kind}. Choose a new name.")


def _temporary_beside(path: Path) -> Path:
    """A new name to write under. What killed writers of this path left is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name[:100]}.otree-"
    for stale in path.parent.glob(f"{glob.escape(prefix)}*.tmp"):
        import psutil

        writer = stale.name.removeprefix(prefix).partition("-")[0]
        if writer.isdecimal() and not psutil.pid_exists(int(writer)):
            stale.unlink(missing_ok=True)
    return path.with_name(f"{prefix}{os.getpid()}-{uuid.uuid4().hex[:8]}.tmp")


def _status_if_new(path: Path) -> os.stat_result:
    """The mode and group that the umask and the folder give a new file. Python cannot just read the umask."""
    path.touch(exist_ok=False)
    status = path.stat()
    path.unlink()
    return status


def _followed(path: Path) -> Path:
    return path.resolve() if path.is_symlink() else path


def _is_device(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()
