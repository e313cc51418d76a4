"""Tell a file's format from its content and its suffix."""

import re
from pathlib import Path

from otree_cli.core.errors import InputError
from otree_cli.io import database
from otree_cli.io.archives import open_bytes
from otree_cli.io.foreign import SIGNATURE_BYTES, refuse_foreign
from otree_cli.io.formats.dsjson import is_event
from otree_cli.io.formats.vw import OTHER_PROBLEM
from otree_cli.io.text import first_lines

_VW_LABELLED = re.compile(
    r"\s*(?:shared\s+(?:'\S*\s*)?\||(?:\d+ +)+\|(?!.*\|\s*$)\S* \S*[a-zA-Z:]"
    r"|(?:\w+ +)*(?:\d+:[-+.\w]+(?::[-+.\w]+)?|[a-zA-Z_]\w*:[-+.\d]+:[.\d]+)(?:\s[^|,;]*)?\|)"
)
_VW_LOGGED = re.compile(r"\s*\d+:[-+.\de]+:(?:0?\.\d+|1(?:\.0*)?) [^|,;]*\|")
_VW_UNLABELLED = re.compile(r"\s*(?:'\S*\s*)?\|(?!.*\|\s*$)|[^|,;]*\|\S* +[A-Za-z_]\w*:[-+.\d]")
_SVMLIGHT = re.compile(r"\s*(?:[^\s:;]+\s+)?(?:(?:qid|-?\d+):[^\s,;:]+(?:\s+|$))++")


def detect_format(path: Path, encoding: str | None) -> str:
    if path.is_dir() and any(path.rglob("*.parquet")):
        return "parquet"
    with open_bytes(path) as opened:
        magic = opened.file.read(SIGNATURE_BYTES)
        suffix = Path(opened.name.lower()).suffix
    if magic.startswith(database.MAGIC):
        return "sqlite"
    refuse_foreign(path, magic)
    if binary := {b"PAR1": "parquet", b"PK\x03\x04": "excel"}.get(magic[:4]):
        return binary
    if magic.startswith(b"<stata_dta>") or re.match(rb"[\x66-\x73][\x01\x02]\x01", magic):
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
    if first.startswith(("{", "[")) and any(is_event(line) for line in head if line.lstrip()[:1] == "{"):
        return "dsjson"
    if suffix == ".arff" or first.startswith(("@relation", "@attribute")):
        return "arff"
    if suffix in (".jsonl", ".ndjson", ".json") or first.startswith("{"):
        return "jsonl"
    vw = [bool(_VW_LABELLED.match(line) or _VW_UNLABELLED.match(line)) for line in lines]
    if suffix in (".vw", ".ldf", ".adf") or (sum(vw) > len(lines) / 2 and vw[0]):
        return "vw"
    labelled = any(_VW_LOGGED.match(line) for line in lines) or re.match(OTHER_PROBLEM, first)
    if labelled and all("|" in line for line in lines):
        return "vw"
    pairs = sum(bool(_SVMLIGHT.match(line)) for line in lines)
    named = suffix in (".svm", ".svmlight", ".libsvm")
    return "svmlight" if named or (pairs > len(lines) / 2 and _SVMLIGHT.match(first)) else "delimited"
