"""Recognise unsupported formats by their first bytes, so that an error can name them."""

import re
from pathlib import Path

from otree_cli.core.errors import InputError

SIGNATURE_BYTES = 600
_EXPORT = "Export it as CSV or Parquet"
_FORMATS = {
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


def refuse_foreign(path: Path, start: bytes) -> None:
    for signature, description in _FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"{path} is {description}.")
