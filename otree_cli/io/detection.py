"""Tell a file's format from its content and its suffix."""

import re
from pathlib import Path

from otree_cli.core.errors import InputError
from otree_cli.io.archives import open_bytes
from otree_cli.io.formats import database
from otree_cli.io.formats.dsjson import is_event
from otree_cli.io.formats.vw import OTHER_PROBLEM
from otree_cli.io.text import first_lines, without_fences

_SIGNATURE_BYTES = 600
_EXPORT = "Export it as CSV or Parquet"
_FOREIGN = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save it as .xlsx or CSV",
    rb"\0{12}\xc2\xea\x81\x60": f"a SAS data set. {_EXPORT}, with PROC EXPORT or pandas.read_sas",
    rb"HEADER RECORD\*{7}LIB|\*\*COMPRESSED\*\*": f"a SAS transport file. {_EXPORT}, or use pandas.read_sas",
    rb"\$FL[23]|.{0,200}SPSS PORT FILE": f"an SPSS file. {_EXPORT}, with Save As or pandas.read_spss",
    rb"RD[XAB][23]\n|X\n\0\0\0[\2\3]": f"an R data file. {_EXPORT}, with write.csv",
    rb"ARROW1\0\0|FEA1\0": f"a Feather file. {_EXPORT}, or use pandas.read_feather",
    rb"ORC[\0-\x1f][^ ]*[\0-\x08]": f"an ORC file. {_EXPORT}",
    rb"Obj\x01": f"an Avro file. {_EXPORT}",
    rb"\x89HDF\r\n": f"an HDF5 file. {_EXPORT}",
    rb".{8}DUCK[\0-\xff]\0{3}": f"a DuckDB database. {_EXPORT}, with COPY",
    rb"\x80[\2-\5]": f"a Python pickle, which could run code. {_EXPORT}",
    rb"\x28\xb5\x2f\xfd": "packed with Zstandard. Unpack it with `zstd -d`",
}
"""The first bytes of formats that are not read, so that an error can name them."""
_VW_LABELLED = re.compile(
    r"\s*(?:shared\s+(?:'\S*\s*)?\||(?:\d+ +)+\|(?!.*\|\s*$)\S* \S*[a-zA-Z:]"
    r"|(?:\w+ +)*(?:\d+:[-+.\w]+(?::[-+.\w]+)?|[a-zA-Z_]\w*:[-+.\d]+:[.\d]+)(?:\s[^|,;]*)?\|)"
)
_VW_LOGGED = re.compile(r"\s*\d+:[-+.\de]+:(?:0?\.\d+|1(?:\.0*)?) [^|,;]*\|")
_VW_UNLABELLED = re.compile(r"\s*(?:'\S*\s*)?\|(?!.*\|\s*$)|[^|,;]*\|\S* +[A-Za-z_]\w*:[-+.\d]")
_SVMLIGHT = re.compile(r"\s*(?:[^\s:;]+\s+)?(?:(?:qid|-?\d+):[^\s,;:]+(?:\s+|$))++")


def detect_format(path: Path, encoding: str | None) -> str:
    """The name of the module in `formats` whose `read` takes this file."""
    if path.is_dir() and any(path.rglob("*.parquet")):
        return "arrow"
    with open_bytes(path) as opened:
        magic = opened.file.read(_SIGNATURE_BYTES)
        suffix = Path(opened.name.lower()).suffix
    if magic.startswith(database.MAGIC):
        return "sqlite"
    for signature, description in _FOREIGN.items():
        if re.match(signature, magic, re.DOTALL):
            raise InputError(f"{path} is {description}.")
    if binary := {b"PAR1": "arrow", b"PK\x03\x04": "excel"}.get(magic[:4]):
        return binary
    if magic.startswith(b"<stata_dta>") or re.match(rb"[\x66-\x73][\x01\x02]\x01", magic):
        return "stata"
    head = without_fences(first_lines(path, encoding, 2000))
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
