"""Writing a file leaves either the old one or the new one, and nothing else."""

import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from otree_cli.io.files import write_bytes


def test_replacing_a_file_keeps_its_mode():
    Path("p").touch(0o600)
    write_bytes(Path("p"), b"new")
    assert (Path("p").read_bytes(), stat.S_IMODE(Path("p").stat().st_mode)) == (b"new", 0o600)


def test_the_next_write_clears_what_a_killed_one_left_and_spares_a_live_one():
    write_bytes(Path("p"), b"old")
    code = "import os, pathlib, otree_cli.io.files as f\nwith f.replacing(pathlib.Path('p')): os._exit(9)"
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
    Path("p.otree").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    assert "p.otree: No space left" in otree("fit log.csv --algo shortlist --out p.otree", code=2).stderr
    assert ({path.name for path in Path().iterdir()}, Path("p.otree").read_bytes()) == (
        {"log.csv", "p.otree"},
        b"old",
    )


@pytest.mark.parametrize("name", ["p", "odd [name]*.csv"])
def test_a_link_stays_a_link(name):
    Path(name).symlink_to("target")
    write_bytes(Path(name), b"new")
    assert (Path(name).is_symlink(), Path("target").read_bytes()) == (True, b"new")
