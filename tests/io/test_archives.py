"""Packed files are read as what they hold, and one that unpacks too far is refused."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile
from pathlib import Path

import pytest

from otree_cli import InputError
from otree_cli.io.archives import read_pieces
from otree_cli.io.source import read_table

CSV = b"a,b\n1,x\n2,y\n"


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda content: lzma.compress(content, preset=0),
    "zip": lambda content: zipped({"log.csv": content}),
    "mac.zip": lambda content: zipped(
        {
            "t/": b"",
            "t/log.csv": content,
            "__MACOSX/t/._log.csv": b"\0\5",
            "t/.DS_Store": b"\0",
            "README": b"a",
        }
    ),
    "gz.zip": lambda content: zipped({"log.csv.gz": gzip.compress(content)}),
    "tar.gz": lambda content: gzip.compress(tarred({"./log.csv": content, "./._log.csv": b"\0"})),
}


def read(content, name="log"):
    Path(name).write_bytes(content)
    return read_table(Path(name))


@pytest.mark.parametrize("kind", PACKERS)
def test_a_packed_table_is_told_by_its_content(kind):
    table = read(PACKERS[kind](CSV))
    assert {name: table.text(name).tolist() for name in table.columns} == {"a": ["1", "2"], "b": ["x", "y"]}


@pytest.mark.parametrize("packer", ["zip", "gz", "tar.gz"])
@pytest.mark.parametrize("method", ["to_excel", "to_parquet", "to_stata"])
def test_binary_formats_may_be_packed_too(trial, method, packer):
    content = io.BytesIO()
    getattr(trial.head(20), method)(content)
    assert read(PACKERS[packer](content.getvalue())).text("action").tolist() == list(trial.action[:20])


def test_text_that_starts_like_bzip2_is_text():
    assert list(read(b"BZh9,b\n1,2\n").columns) == ["BZh9", "b"]


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_of_several_tables_lists_them(pack):
    with pytest.raises(InputError, match=r"2 files that may be tables: a\.csv, b\.csv\. Unpack it"):
        read(pack({"a.csv": CSV, "b.csv": CSV, "notes.pdf": b""}))


@pytest.mark.parametrize("kind", PACKERS)
def test_a_cut_or_spoiled_archive_is_called_damaged(kind, trial):
    packed = PACKERS[kind](trial.to_csv().encode())
    for spoiled in (packed[: len(packed) // 2], packed[:200] + bytes(40) + packed[240:]):
        with pytest.raises(InputError, match=r"damaged|cannot be unpacked"):
            read(spoiled)


@pytest.mark.parametrize("kind", PACKERS)
def test_what_unpacks_past_the_limit_is_refused_with_the_limit(kind, monkeypatch):
    monkeypatch.setenv("OTREE_UNPACK_LIMIT_MIB", "1")
    with pytest.raises(InputError, match=r"limit of 1 MiB.*OTREE_UNPACK_LIMIT_MIB"):
        read(PACKERS[kind](b"a,b\n" + b"1" * 3_000_000 + b",x\n"))


@pytest.mark.parametrize("pack", [bytes, PACKERS["zip"], gzip.compress], ids=["bare", "zip", "gz"])
def test_a_workbook_is_held_to_the_limit_inside_an_archive_too(pack, monkeypatch):
    monkeypatch.setenv("OTREE_UNPACK_LIMIT_MIB", "1")
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read(pack(zipped({"[Content_Types].xml": b" " * 3_000_000})))


def test_tight_data_after_an_ordinary_start_is_refused_before_it_is_used(monkeypatch):
    monkeypatch.setenv("OTREE_UNPACK_LIMIT_MIB", "1")
    Path("log").write_bytes(
        gzip.compress(random.Random(0).randbytes(400_000)) + gzip.compress(bytes(2**20)) * 70
    )
    sizes = []
    with pytest.raises(InputError, match="limit of 1 MiB"):
        sizes.extend(len(piece) for piece, _ in read_pieces(Path("log"), 2**20))
    assert 0 < sum(sizes) <= 2**24


def test_tight_data_that_is_only_skipped_is_refused_too(monkeypatch):
    monkeypatch.setenv("OTREE_UNPACK_LIMIT_MIB", "1")
    members = {"a.png": random.Random(0).randbytes(200_000), "b.png": bytes(2**25), "log.csv": CSV}
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read(gzip.compress(tarred(members)))


def test_tight_data_within_the_limit_is_read_whole():
    content = b"a,b\n" * 2**22
    Path("log").write_bytes(gzip.compress(content))
    assert b"".join(piece for piece, _ in read_pieces(Path("log"), 2**20)) == content


def test_tight_data_is_refused_at_the_limit_however_long_its_file(monkeypatch):
    monkeypatch.setenv("OTREE_UNPACK_LIMIT_MIB", "1")
    Path("log").write_bytes(gzip.compress(bytes(2**22)) * 10 + b"no more is read" * 100_000)
    with pytest.raises(InputError, match=r"limit of 1 MiB.*streamed"):
        read_table(Path("log"))


def test_a_log_that_is_packed_as_logs_are_may_pass_the_limit(trial, monkeypatch):
    monkeypatch.setenv("OTREE_UNPACK_LIMIT_MIB", "0")
    assert len(read(gzip.compress(trial.to_csv().encode()))) == 400


def test_an_oversized_policy_file_is_refused_before_it_is_unpacked(otree, monkeypatch):
    Path("rows.csv").write_bytes(CSV)
    Path("p.otree").write_bytes(zipped({"policy.json": b"{}", "f8.npy": bytes(3_000_000)}))
    assert "is damaged" in otree("predict p.otree rows.csv", code=2).stderr
    monkeypatch.setenv("OTREE_UNPACK_LIMIT_MIB", "1")
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *_: pytest.fail("unpacked"))
    assert "limit of 1 MiB" in otree("predict p.otree rows.csv", code=2).stderr
