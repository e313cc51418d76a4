"""Keep an output from being more readable than the files that it came from."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias


class Access(NamedTuple):
    """Who, beside its owner, may read one file."""

    group: int
    group_reads: bool
    others_read: bool


Limits: TypeAlias = frozenset[Access]
"""The access to each file that some content came from. Only those who may read them all may read it."""
NO_LIMITS: Limits = frozenset()


def paths_among(*inputs: object) -> Iterator[Path]:
    """The paths among the inputs and in their lists. A DataFrame, None or `-` for standard input is none."""
    for given in inputs:
        if isinstance(given, list | tuple):
            yield from paths_among(*given)
        elif isinstance(given, str | os.PathLike) and str(given) != "-":
            yield Path(given).expanduser()


def limits_of(*inputs: object) -> Limits:
    """The limits that the files among the inputs set. A folder counts with all that is in it."""
    paths = list(paths_among(*inputs))
    inside = [part for path in paths if path.is_dir() for part in path.rglob("*")]
    return frozenset(_access(path) for path in paths + inside if path.exists())


def narrowed(mode: int, group: int, limits: Limits) -> int:
    """The mode for a file of this group, less the rights of any class with a user who may not read it."""
    for access in limits:
        if access.group == group:
            group_reads = access.group_reads
            others_read = access.others_read
        else:  # Either class of the new file may have users of both classes of the input.
            group_reads = others_read = access.group_reads and access.others_read
        if not group_reads:
            mode &= ~stat.S_IRWXG
        if not others_read:
            mode &= ~stat.S_IRWXO
    return stat.S_IMODE(mode)


def set_permissions(path: Path, usual: os.stat_result, limits: Limits) -> None:
    """Give a file the group and the mode of `usual`, as far as the limits and the file system allow."""
    if path.stat().st_gid != usual.st_gid:
        with contextlib.suppress(OSError):
            os.chown(path, -1, usual.st_gid)
    with contextlib.suppress(OSError):
        path.chmod(narrowed(usual.st_mode, path.stat().st_gid, limits))


def _access(path: Path) -> Access:
    status = path.stat()
    group_bit, others_bit = (stat.S_IXGRP, stat.S_IXOTH) if path.is_dir() else (stat.S_IRGRP, stat.S_IROTH)
    return Access(status.st_gid, bool(status.st_mode & group_bit), bool(status.st_mode & others_bit))
