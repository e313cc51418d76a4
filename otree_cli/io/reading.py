"""The one way in for data files: tell the format from the content, and hand over tables."""

import importlib
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from otree_cli.core.errors import InputError, check_choice
from otree_cli.io.archives import open_bytes
from otree_cli.io.formats.dsjson import is_event
from otree_cli.io.table import Dialect, Table, join_tables, shows_decimal_comma, with_list_column
from otree_cli.io.text import first_lines

_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_VW_LABELLED = re.compile(
    r"\s*(?:shared\s+(?:'\S*\s*)?\||(?:\d+ +)+\|(?!.*\|\s*$)\S* \S*[a-zA-Z:]"
    r"|(?:\w+ +)*(?:\d+:[-+.\w]+(?::[-+.\w]+)?|[a-zA-Z_]\w*:[-+.\d]+:[.\d]+)(?:\s[^|,;]*)?\|)"
)
_VW_UNLABELLED = re.compile(r"\s*(?:'\S*\s*)?\|(?!.*\|\s*$)|[^|,;]*\|\S* +[A-Za-z_]\w*:[-+.\d]")
_SVMLIGHT = re.compile(r"\s*(?:[^\s:;]+\s+)?(?:(?:qid|-?\d+):[^\s,;:]+(?:\s+|$))++")


def new_dialect(decimal: str | None, encoding: str | None, earlier: Dialect | None = None) -> Dialect:
    """What the user stated, beside what an earlier log showed."""
    if decimal is not None:
        check_choice("decimal mark", decimal, _MARKS)
    try:
        b" ".decode(encoding or "ascii", "replace")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Give a name such as utf-8 or cp1251.") from None
    return replace(earlier or Dialect(), decimal=_MARKS.get(decimal or ""), encoding=encoding)


def read_table(path: Path, decimal: str | None = None, encoding: str | None = None) -> Table:
    return join_tables(list(read_chunks(path, new_dialect(decimal, encoding))))


def read_chunks(path: Path, dialect: Dialect) -> Iterator[Table]:
    """The file's rows, a few megabytes at a time. There is at least one row."""
    name = detect_format(path, dialect.encoding)
    reader = importlib.import_module(f"otree_cli.io.formats.{name}")
    chunks = (replace(chunk, format=name) for chunk in reader.read(path, dialect) if len(chunk))
    return in_dialect(chunks, dialect, f"{path} has no rows of data.")


def in_dialect(chunks: Iterable[Table], dialect: Dialect, if_empty: str) -> Iterator[Table]:
    """Settle what a cell means before any is read: the decimal mark, and which list stays whole."""
    comma_seen = dialect.comma_seen
    chunk = None
    for chunk in chunks:
        decimal = chunk.decimal or dialect.decimal
        comma_seen = not decimal and (comma_seen or chunk.comma_seen or shows_decimal_comma(chunk))
        table = replace(chunk, decimal=decimal, comma_seen=comma_seen)
        yield with_list_column(table, dialect.list_column) if dialect.list_column else table
    if chunk is None:
        raise InputError(if_empty)


def read_ahead(chunks: Iterator[Table]) -> Iterator[Table]:
    """Read the next chunks on another thread, while the caller works on this one."""
    # Once it has freed one large block, glibc keeps smaller ones for reuse rather than mapping each anew.
    np.empty(30_000_000, np.uint8)
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, chunks, None) for _ in range(3))
        while (chunk := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, chunks, None))
            yield chunk


def detect_format(path: Path, encoding: str | None) -> str:
    """The name of the module in `formats` that reads this file."""
    if path.is_dir() and any(path.rglob("*.parquet")):
        return "parquet"
    with open_bytes(path) as opened:
        magic = opened.file.read(11)
        suffix = Path(opened.name.lower()).suffix
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or encrypted Excel workbook. Save it as .xlsx or CSV.")
    if binary := {b"PAR1": "parquet", b"PK\x03\x04": "excel"}.get(magic[:4]):
        return binary
    if magic == b"<stata_dta>" or re.match(rb"[\x66-\x73][\x01\x02]\x01", magic):
        return "stata"
    head = first_lines(path, encoding, 2000)
    lines = [line[:2000] for line in head if line.strip() and not line.lstrip().startswith(("#", "%"))][:50]
    if not lines and len(head) < 2000:
        raise InputError(f"{path} is empty: it has no rows.")
    first = "".join(lines[:1]).lstrip().lower()
    if re.match(r"<(!doctype html|html|head|body)\b", first):
        raise InputError(f"{path} is a web page, not data. Download it by the page's Raw or Download link.")
    if first.startswith("version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Fetch that with `git lfs pull`.")
    if first.startswith("{") and any(map(is_event, head[:50])):
        return "dsjson"
    if suffix == ".arff" or first.startswith(("@relation", "@attribute")):
        return "arff"
    if suffix in (".jsonl", ".ndjson", ".json") or first.startswith("{"):
        return "jsonl"
    vw = [bool(_VW_LABELLED.match(line) or _VW_UNLABELLED.match(line)) for line in lines]
    if suffix in (".vw", ".ldf", ".adf") or (sum(vw) > len(lines) / 2 and vw[0]):
        return "vw"
    pairs = sum(bool(_SVMLIGHT.match(line)) for line in lines)
    named = suffix in (".svm", ".svmlight", ".libsvm")
    return "svmlight" if named or (pairs > len(lines) / 2 and _SVMLIGHT.match(first)) else "delimited"


def stem(path: Path) -> str:
    """A file's name without its format's ending: `a` for both a.csv and a.csv.gz."""
    return (path.with_suffix("") if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip") else path).stem
