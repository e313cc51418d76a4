import subprocess
import sys
import time
import types
from pathlib import Path

import numba
import numpy as np
import pytest

from otree_cli.cli import compiling, console
from otree_cli.cli.console import Terminal
from otree_cli.core.compiling import kernel

LOADED = """
import gc, sys
from numba.core.registry import CPUDispatcher
{}
kernels = (own for own in gc.get_objects() if type(own) is CPUDispatcher)
for own in kernels:
    for signature in own.signatures if own.__module__.startswith("otree") else ():
        print("kernel", own.__module__, own.__name__, signature)
"""


def compile_something():
    numba.njit(lambda: 1)()


@pytest.mark.parametrize("compiles", [True, False])
def test_progress_says_whether_it_is_compiling(compiles, monkeypatch):
    monkeypatch.setattr(console, "_PROGRESS_DELAY_SECONDS", 60)
    monkeypatch.setattr(compiling, "_PAUSE_SECONDS", 60)
    with Terminal() as terminal:
        terminal.progress("fitting", 1, 4)
        if compiles:
            compile_something()
        assert (
            terminal._describe()
            == "fitting, 1 of 4" + compiles * " (compiling, which only a first use needs)"
        )


def test_a_helper_starts_once_when_compiling_does_and_ends_with_the_command(monkeypatch, tmp_path):
    Path("helper.py").write_text("import time\nopen('started', 'a').write('x')\ntime.sleep(60)\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(compiling, "cores", lambda: 2)
    compiler = compiling.Compiler("helper")
    with compiler.watching():
        assert not compiler._processes
        compile_something()
        compile_something()
        (process,) = compiler._processes
        while not Path("started").exists() and process.poll() is None:
            time.sleep(0.01)
    assert Path("started").exists()
    assert process.returncode


def test_each_signature_has_its_own_index_in_the_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    first = kernel(lambda cells: cells[0])
    assert (first(np.ones(1)), first(np.ones(1, np.int32))) == (1, 1)
    assert len(list(tmp_path.rglob("*.nbi"))) == 2


@pytest.mark.slow
def test_the_rehearsal_compiles_only_what_a_default_fit_uses(log):
    log.to_csv("log.csv", index=False)

    def kernels(work):
        command = [sys.executable, "-c", LOADED.format(work)]
        subprocess.run(command, check=True, capture_output=True)  # It fills the cache.
        printed = subprocess.check_output(command, text=True).splitlines()
        return {line for line in printed if line.startswith("kernel")}

    rehearsed = kernels("from otree_cli.analysis.rehearsal import rehearse; rehearse()")
    assert len(rehearsed) > 10
    assert rehearsed <= kernels("import otree_cli; otree_cli.fit('log.csv')")


def test_a_file_gets_one_line_for_each_stage(capsys):
    with Terminal() as terminal:
        pass
    stages = iter([("reading", 2), ("fitting", 1), ("fitting", 3), None])

    def wait(_):
        return not (stage := next(stages)) or terminal.progress(*stage, 4)

    terminal.progress("reading", 1, 4)
    terminal._done = types.SimpleNamespace(wait=wait)
    terminal._write_lines()
    assert capsys.readouterr().err == "Busy: reading, 1 of 4\nBusy: fitting, 1 of 4\n"
