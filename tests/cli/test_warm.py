"""`otree warm`. No test here compiles anything."""

import types
from pathlib import Path

import pytest
from numba.core import event

from otree_cli.experiments import warming


class SkipIfCold(event.Listener):
    def on_start(self, _):
        pytest.skip("the kernels are not all compiled yet; run `otree warm` first")

    def on_end(self, _):
        pass


@pytest.mark.slow
def test_it_runs_the_defaults_and_leaves_nothing_in_the_working_folder(otree):
    with event.install_listener("numba:compile", SkipIfCold()):
        printed = otree("warm")
    assert "Note" not in printed.stderr
    assert not list(Path().iterdir())


def test_it_names_the_folder_that_holds_the_compiled_code(otree, monkeypatch):
    monkeypatch.setattr(warming, "run_defaults", lambda _: None)
    folder = Path(otree("warm").stdout.partition("The compiled code is under ")[2].strip())
    assert folder in Path(warming.line_ends.stats.cache_path).parents


def test_it_compiles_nothing_if_no_folder_can_keep_it(otree, monkeypatch):
    monkeypatch.setattr(warming, "run_defaults", pytest.fail)
    uncached = types.SimpleNamespace(stats=types.SimpleNamespace(cache_path=None))
    monkeypatch.setattr(warming, "line_ends", uncached)
    assert "NUMBA_CACHE_DIR" in otree("warm", code=2).stderr
