"""Writing a file leaves either the old one or the new one, and nothing else."""

import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from otree_cli.io.file_kinds import FileKind, kind_of
from otree_cli.io.files import Output
from otree_cli.io.permissions import Access, limits_of, narrowed


def write_bytes(path, content, notify=None):
    Output(path, FileKind.TEXT, notify=notify).write(content)


def test_replacing_a_file_keeps_its_mode():
    Path("p").touch(0o600)
    write_bytes(Path("p"), b"new")
    assert (Path("p").read_bytes(), stat.S_IMODE(Path("p").stat().st_mode)) == (b"new", 0o600)


def test_the_next_write_clears_what_a_killed_one_left_and_spares_a_live_one():
    write_bytes(Path("p"), b"old")
    code = (
        "import os, pathlib, otree_cli.io.files as f\n"
        "with f.Output(pathlib.Path('p'), f.FileKind.TEXT).open(): os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 9
    assert (len(list(Path().iterdir())), Path("p").read_bytes()) == (2, b"old")
    live = Path(f".p.otree-{os.getpid()}-0.tmp")
    live.touch()
    write_bytes(Path("p"), b"new")
    assert set(Path().iterdir()) == {Path("p"), live}


def test_a_full_disk_names_the_file_and_leaves_the_old_one(trial, otree, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    trial.to_csv("log.csv", index=False)
    otree("fit log.csv --algo argmax --out p.otree")
    old = Path("p.otree").read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    assert "p.otree: No space left" in otree("fit log.csv --algo shortlist --out p.otree", code=2).stderr
    assert ({path.name for path in Path().iterdir()}, Path("p.otree").read_bytes()) == (
        {"log.csv", "p.otree"},
        old,
    )


@pytest.mark.parametrize("name", ["p", "odd [name]*.csv"])
def test_a_link_stays_a_link(name):
    Path(name).symlink_to("target")
    write_bytes(Path(name), b"new")
    assert (Path(name).is_symlink(), Path("target").read_bytes()) == (True, b"new")


@pytest.mark.parametrize("has_links", [True, False])
def test_each_replaced_version_is_kept_with_its_mode(monkeypatch, has_links):
    def refuse(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    Path("p").touch(0o600)
    for content in (b"a", b"b", b"a", b"c"):
        write_bytes(Path("p"), content, print)
    kept = [(copy.read_bytes(), copy.stat().st_mode & 0o777) for copy in Path().glob(".otree-earlier/*/*")]
    assert sorted(kept) == [(b"a", 0o600), (b"a", 0o600), (b"b", 0o600)]


def test_a_file_that_has_been_kept_is_still_in_its_place_until_the_new_one_is():
    write_bytes(Path("p"), b"old")
    with pytest.raises(SystemExit):
        write_bytes(Path("p"), b"new", sys.exit)
    assert Path("p").read_bytes() == b"old"


def test_the_temporary_file_is_private_before_its_first_byte():
    Path("log").touch(0o600)
    with Output(Path("p"), FileKind.TEXT, limits_of("log")).open() as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("inputs", "mode"),
    [
        ([], 0o664),
        ([Access(1, True, True), Access(2, True, True)], 0o664),
        ([Access(1, True, True), Access(1, True, False)], 0o660),
        ([Access(2, True, False)], 0o600),
        ([Access(2, False, True)], 0o600),
    ],
)
def test_the_group_reads_only_if_it_could_read_every_input(inputs, mode):
    assert narrowed(0o664, 1, frozenset(inputs)) == mode


@pytest.mark.parametrize(
    ("folder", "part", "mode"), [(0o755, 0o644, 0o644), (0o700, 0o644, 0o600), (0o755, 0o600, 0o600)]
)
def test_a_folder_is_as_private_as_itself_or_any_part_and_standard_input_is_not(folder, part, mode):
    Path("log/day=1").mkdir(parents=True)
    Path("log/day=1/part.parquet").touch()
    Path("-").touch(0o600)
    for path, bits in {"log": folder, "log/day=1": 0o755, "log/day=1/part.parquet": part}.items():
        Path(path).chmod(bits)
    assert narrowed(0o644, Path("log").stat().st_gid, limits_of(["log", "-"], None)) == mode


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"action\nmail\n", FileKind.TABLE),
        (b'id;note\r\n1;"two\nlines"\r\n', FileKind.TABLE),
        ("a\tb\n1\t2\n".encode("utf-16"), FileKind.TABLE),
        (b"id,note\n" + b"123456789,x\n" * 9000, FileKind.TABLE),
        (b"shared | a\n0:1:0.5 | b\n| c\n\n", FileKind.TABLE),
        (b'{"a": 1, "b": 2}\n', FileKind.TEXT),
        (b"name: mine\ndatasets: [a, b]\n", FileKind.TEXT),
        (b"<!-- Saved -->\n<HTML>", FileKind.PAGE),
        (b'<?xml version="1.0"?>\n<!DOCTYPE svg>', FileKind.IMAGE),
        (b"\x1f\x8b cut off", FileKind.BINARY),
    ],
    ids=range(10),
)
def test_a_kind_is_told_from_the_content(content, kind):
    Path("p.otree").write_bytes(content)
    assert kind_of(Path("p.otree")) == kind
