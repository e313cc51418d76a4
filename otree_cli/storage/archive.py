"""Fitted models as one zip file of JSON and plain arrays. Reading it runs no code from it.

docs/policy-files.md describes the format.
"""

import contextlib
import dataclasses
import io
import json
import math
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from otree_cli.core.arrays import Array
from otree_cli.core.errors import InputError
from otree_cli.core.limits import past_unpacking_limit, unpacking_limit
from otree_cli.io.archives import check_file
from otree_cli.io.file_kinds import FileKind
from otree_cli.io.files import Output
from otree_cli.io.permissions import NO_LIMITS, Limits
from otree_cli.storage.migrations import VERSION, array_bytes, upgrade
from otree_cli.storage.tags import class_of, tag_of

FORMAT = "otree-policy"
_DTYPES = ("<f4", "<f8", "<i4", "<i8", "<u4", "<u8")
_CELLS = "<cells"
"""The member that holds the filled cells of hollow arrays."""
_SMALLEST_HOLLOW = 2**20
_LARGEST_COMPRESSED = 2**22
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, MemoryError),
    *(LookupError, OverflowError, TypeError, ValueError, RuntimeError, AttributeError, AssertionError),
)
Json: TypeAlias = Any
Packed: TypeAlias = tuple[str, dict[str, io.BytesIO]]


def pack(**content: object) -> Packed:
    """A copy, as JSON and bytes. All arrays of one type lie end to end, since a blend has thousands."""
    arrays: dict[str, io.BytesIO] = defaultdict(io.BytesIO)
    header = {"format": FORMAT, "version": VERSION} | {k: _as_json(v, arrays) for k, v in content.items()}
    return json.dumps(header), arrays


def write_packed(
    path: Path, packed: Packed, limits: Limits = NO_LIMITS, notify: Callable[[str], None] | None = None
) -> None:
    with Output(path, FileKind.POLICY, limits, notify).open() as file:
        write_archive(file, packed)


def write_archive(file: BinaryIO, packed: Packed) -> None:
    header, arrays = packed
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("policy.json"), header, zipfile.ZIP_DEFLATED, 1)
        for name, data in arrays.items():
            entry = zipfile.ZipInfo(f"{name.lstrip('<')}.npy")
            entry.file_size = data.tell()
            # Compressing a table of weights takes longer than learning it.
            if name != _CELLS and data.tell() < _LARGEST_COMPRESSED:
                entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w") as member:
                np.save(member, np.frombuffer(data.getbuffer(), "<u8" if name == _CELLS else name))


def read_packed(path: Path, content: bytes | None = None) -> dict[str, Any]:
    """The keys of a policy file, in their current form. `content` is its bytes, if a database holds them."""
    check_file(path)
    size = path.stat().st_size if content is None else len(content)
    try:
        with zipfile.ZipFile(path if content is None else io.BytesIO(content)) as archive:
            # Parsed JSON takes several times the room of its text.
            growth = sum(m.file_size * (8 if m.filename == "policy.json" else 1) for m in archive.infolist())
            if growth > unpacking_limit() + size:
                raise past_unpacking_limit(path)
            header = json.loads(archive.read("policy.json"))
            if header["format"] != FORMAT or header["version"] < 1:
                raise ValueError("another format")
            if header["version"] <= VERSION:
                if growth + _hollow_bytes(header) > unpacking_limit() + size:
                    raise past_unpacking_limit(path)
                data = array_bytes(archive, header["version"])
                plain = {
                    key: _with_arrays(header[key], data) for key in header.keys() - {"format", "version"}
                }
                return {key: _built(value) for key, value in upgrade(plain, header["version"]).items()}
    except InputError:
        raise
    except _DAMAGE as error:
        raise _damaged(path) from error
    raise InputError(
        f"{path} is from a newer release: its format is version {header['version']}, and this one reads up "
        f"to {VERSION}. Upgrade otree-cli."
    )


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged, or is not a policy file. Copy it again, or run `otree fit`.")


@contextlib.contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Whatever goes wrong while the parts of a file are checked and put together, the file is damaged."""
    try:
        yield
    except _DAMAGE as error:
        raise _damaged(path) from error


def parts(model: Any, columns: int = 0) -> Iterator[tuple[Any, int]]:
    """A model and every model inside it, each with the number of columns that it is given."""
    if isinstance(model, tuple):
        for member in model:
            yield from parts(member, columns)
    elif dataclasses.is_dataclass(model):
        yield model, columns
        inner = model.inner_columns(columns) if hasattr(model, "inner_columns") else columns
        yield from parts(tuple(_fields(model).values()), inner)


def _as_json(value: object, data: dict[str, io.BytesIO]) -> Json:
    if isinstance(value, np.ndarray):
        array = value.astype(value.dtype.newbyteorder("<"), copy=False)
        if array.dtype.str not in _DTYPES:
            raise TypeError(f"A policy file holds arrays of {', '.join(_DTYPES)}, and not of {array.dtype}.")
        entry = {"dtype": array.dtype.str, "shape": array.shape}
        if hollow := _hollow(array.ravel(), data):
            return entry | hollow
        start = data[array.dtype.str].tell()
        data[array.dtype.str].write(array.ravel().data)
        return entry | {"type": "array", "start": start}
    if isinstance(value, tuple):
        return [_as_json(member, data) for member in value]
    if dataclasses.is_dataclass(value):
        stored = value.as_stored() if hasattr(value, "as_stored") else value  # Less any training rows.
        members = {name: _as_json(member, data) for name, member in _fields(stored).items()}
        return {"type": tag_of(type(value))} | members
    return value.item() if isinstance(value, np.generic) else value


def _hollow(flat: Array, data: dict[str, io.BytesIO]) -> Json | None:
    """Write only the unusual 8-byte cells of a large array, such as a hashed table. None if many are."""
    if flat.nbytes % 8 or not _SMALLEST_HOLLOW <= flat.nbytes <= unpacking_limit() // 2:
        return None
    cells = flat.view("<u8")
    sample = np.sort(cells[::1009])
    usual = sample[len(sample) // 2]
    if (sample == usual).mean() < 0.6:
        return None
    places = np.flatnonzero(cells != usual)
    start = data[_CELLS].tell()
    data[_CELLS].writelines([places.astype("<u8").data, cells[places].data])
    return {"type": "hollow", "usual": int(usual), "count": len(places), "start": start}


def _with_arrays(value: Json, data: Mapping[str, bytes]) -> object:
    """Stored JSON with its arrays read, and tuples for its lists: the form that migrations work on."""
    if isinstance(value, list):
        return tuple(_with_arrays(member, data) for member in value)
    if not isinstance(value, dict):
        return value
    if value["type"] == "array":
        return _array(value, data)
    if value["type"] == "hollow":
        return _filled(value, data)
    return {name: _with_arrays(member, data) for name, member in value.items()}


def _built(value: object) -> object:
    """With an object of its tag's class in place of each dict."""
    if isinstance(value, tuple):
        return tuple(map(_built, value))
    if not isinstance(value, dict):
        return value
    return class_of(value["type"])(**{name: _built(part) for name, part in value.items() if name != "type"})


def _array(entry: Json, data: Mapping[str, bytes]) -> Array:
    dtype = np.dtype(_DTYPES[_DTYPES.index(entry["dtype"])])
    flat = np.frombuffer(data[entry["dtype"]], dtype, int(np.prod(entry["shape"])), entry["start"])
    return flat.reshape(entry["shape"]).astype(dtype.newbyteorder("="))


def _filled(entry: Json, data: Mapping[str, bytes]) -> Array:
    dtype = np.dtype(_DTYPES[_DTYPES.index(entry["dtype"])])
    places, others = np.frombuffer(data[_CELLS], "<u8", 2 * entry["count"], entry["start"]).reshape(2, -1)
    cells = np.zeros(_hollow_bytes(entry) // 8, "<u8")
    if entry["usual"]:
        cells[:] = entry["usual"]
    cells[places] = others
    return cells.view(dtype).reshape(entry["shape"]).astype(dtype.newbyteorder("="), copy=False)


def _hollow_bytes(value: Json) -> int:
    """What the hollow arrays in it take up once they are filled."""
    if isinstance(value, dict) and value.get("type") == "hollow":
        return abs(math.prod(map(int, value["shape"]))) * np.dtype(value["dtype"]).itemsize
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(map(_hollow_bytes, members))


def _fields(part: Any) -> dict[str, object]:
    return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
