"""No output of any command loses a file, or lets more users read than its inputs did."""

import gzip
import os
import re
import shutil
import sqlite3
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otree_cli
from otree_cli.core.errors import InputError

ROOT = Path(__file__).parents[2]
FIT = "fit log.csv --algo shortlist"
OUTPUTS = {
    f"{FIT} --out": ("out.otree", "a policy"),
    f"{FIT} --out other.otree --report": ("out.html", "an HTML page"),
    "evaluate p.otree log.csv --report": ("out.html", "an HTML page"),
    "evaluate p.otree log.csv --plot": ("out.png", "an image"),
    "predict p.otree log.csv --out": ("out.csv", "a table"),
    "predict p.otree log.csv --keep all --out": ("out.tsv.gz", "a table"),
    "simulate log.csv --label action --out": ("out.csv", "a table"),
    "simulate sparse.svm --out": ("out.vw", "a table"),
}
SAMPLES = {
    "a policy": (ROOT / "tests/fixtures/version-3/rule.otree").read_bytes()[:200],  # It is cut off.
    "a table": b"kept,data\n1,2\n",
    "an HTML page": b"<!doctype html><p>Mine, all mine",
    "an image": b"\x89PNG\r\n\x1a\n\0",
    "a database": b"SQLite format 3\0",
    "a Parquet file": b"PAR1\x15\x04",
    "a workbook": b"PK\x03\x04" + bytes(26) + b"[Content_Types].xml",
    "plain text": b"Dear Ann, hello.\nThese are my notes.\n",
    "a binary file": gzip.compress(b"\0\1\2"),
}
RUN = "compare --algos offset --datasets glass --repeats 1 --jobs 1 --out r"


@pytest.fixture(autouse=True)
def inputs(scratch_folder, log):
    umask = os.umask(0o022)
    log.to_csv("log.csv", index=False)
    Path("sparse.svm").write_text("".join(f"{n % 3 + 1} {n % 7 + 1}:1 9:0.5\n" for n in range(60)))
    otree_cli.fit(log[:300], algo="shortlist")[0].save("p.otree")
    yield
    os.umask(umask)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def kept(name, folder="."):
    return sorted(Path(folder).glob(f".otree-earlier/*/{name}"))


@pytest.mark.parametrize("command", OUTPUTS)
def test_a_file_of_another_kind_is_refused_before_any_work(otree, command):
    name, kind = OUTPUTS[command]
    for source in ("log.csv", "sparse.svm"):
        Path(source).unlink()  # Any work would fail on this first.
    for other in SAMPLES.keys() - {kind}:
        Path(name).write_bytes(SAMPLES[other])
        assert f"{name} is {other}" in otree(command, name, code=2).stderr
        assert Path(name).read_bytes() == SAMPLES[other]


@pytest.mark.parametrize("command", OUTPUTS)
def test_a_replaced_file_is_kept_once_and_a_private_input_makes_the_output_private(otree, command):
    name, kind = OUTPUTS[command]
    Path(name).write_bytes(SAMPLES[kind])
    Path(name).chmod(0o640)
    said = otree(command, name).stderr
    (copy,) = kept(name)
    assert str(copy) in said
    assert (copy.read_bytes(), mode(copy), mode(name)) == (SAMPLES[kind], 0o640, 0o640)
    for source in ("log.csv", "sparse.svm"):
        Path(source).chmod(0o400)
    assert "is kept" not in otree(command, name).stderr
    assert (kept(name), mode(name)) == ([copy], 0o600)


@pytest.mark.parametrize("text", ["my notes, keep them\n", "SELECT a, b FROM log\nORDER BY a, b\n"])
def test_prose_with_commas_is_no_table(otree, text):
    Path("notes").write_text(text)
    assert "plain text" in otree("predict p.otree log.csv --out notes", code=2).stderr


def test_an_empty_file_and_a_device_are_written(otree):
    Path("empty").touch()
    otree(f"{FIT} --out empty")
    otree(f"fit log.csv --algo shortlist --out {os.devnull}")
    otree(f"predict empty log.csv --out {os.devnull}")
    assert not Path(".otree-earlier").exists()


@pytest.mark.parametrize(
    "command",
    [
        f"{FIT} --from p.otree --out out",
        "predict p.otree log.csv --out out",
        "evaluate p.otree log.csv --report out.html",
        "evaluate log.csv --decisions action --against p.otree --report out.html",
    ],
)
def test_a_private_policy_makes_the_output_private(otree, command):
    Path("p.otree").chmod(0o600)
    otree(command)
    assert mode(command.split()[-1]) == 0o600


def test_the_library_refuses_another_kind_and_save_keeps_no_copy(log):
    policy = otree_cli.load_policy("p.otree")
    learner = otree_cli.LinUCB().start(2, 3)
    Path("t.html").write_bytes(SAMPLES["a table"])
    for write in (
        policy.save,
        learner.save,
        lambda path: otree_cli.fit(log, report=path),
        lambda path: otree_cli.evaluate(policy, log, report=path),
    ):
        with pytest.raises(InputError, match="is a table"):
            write("t.html")
    learner.save("p.otree")
    policy.save("p.otree")
    assert not Path(".otree-earlier").exists()


def test_a_policy_in_memory_remembers_that_its_files_were_private(log):
    otree_cli.LinUCB().start(2, 3).save("learner")
    for name in ("log.csv", "learner"):
        Path(name).chmod(0o600)
    policy, _ = otree_cli.fit("log.csv", algo="shortlist", report="fit.html")
    Path("log.csv").unlink()
    policy.save("fitted")
    otree_cli.load_policy("fitted").save("loaded")
    otree_cli.fit(log, from_policy=policy)[0].save("continued")
    otree_cli.evaluate(policy, log, report="evaluate.html")
    otree_cli.LinUCB.load("learner").save("learner2")
    names = ["fit.html", "fitted", "loaded", "continued", "evaluate.html", "learner2"]
    assert {name: mode(name) for name in names} == dict.fromkeys(names, 0o600)
    assert mode("p.otree") == 0o644


def test_a_withheld_verdict_leaves_the_policy_that_it_went_on_from(otree, log):
    before = Path("p.otree").read_bytes()
    log[300:].assign(propensity=np.where(log.action[300:] == "mail", 0.02, 0.9)).to_csv(
        "bad.csv", index=False
    )
    assert otree("fit bad.csv --from p.otree --out new.otree --json")["verdict"] == "withheld"
    assert "another --out" in otree("fit bad.csv --from p.otree --out ./p.otree").stderr
    assert (Path("p.otree").read_bytes(), Path("new.otree").exists()) == (before, True)
    log[300:].to_csv("good.csv", index=False)
    otree("fit good.csv --from p.otree --out p.otree")
    assert [copy.read_bytes() for copy in kept("p.otree")] == [before]


def test_serve_refuses_any_file_but_its_own_database(otree):
    pytest.importorskip("uvicorn")
    with sqlite3.connect("other.db") as other:
        other.execute("CREATE TABLE mine (x)")
    other.close()
    for name in ("log.csv", "p.otree", "other.db"):
        before = Path(name).read_bytes()
        assert "database" in otree(f"serve {name} --port 0", code=2).stderr
        assert Path(name).read_bytes() == before


def test_a_database_is_as_private_as_the_policy_that_it_is_given(otree, monkeypatch):
    server = pytest.importorskip("otree_cli.service.server")
    modes = []
    monkeypatch.setattr(server, "run", lambda *_: modes.append((mode("live.db"), mode("live.db-wal"))))
    monkeypatch.setattr(server.gc, "freeze", lambda: None)
    Path("p.otree").chmod(0o600)
    for arguments in ("live.db", "live.db", "live.db --policy p.otree"):
        otree(f"serve {arguments} --port 0")
        Path("live.db").chmod(0o660)
    assert modes == [(0o600, 0o600), (0o660, 0o660), (0o600, 0o600)]


@pytest.mark.parametrize("command", [RUN, f"{RUN} --force", "report r --out r"])
@pytest.mark.parametrize("name", ["table.md", "manifest.json"])
def test_a_results_folder_keeps_an_edited_file_and_nothing_of_a_plain_rerun(without_figures, command, name):
    without_figures(RUN, 0)
    Path("r/.otree-journal").unlink()  # So that the times are measured again.
    without_figures(command, 0)
    assert not Path("r/.otree-earlier").exists()
    edited = Path("r", name).read_bytes() + b"\n\n"
    Path("r", name).write_bytes(edited)
    folder = re.search(r"kept in (.*)", without_figures(command, 0).stderr)[1]
    assert Path(folder, name).read_bytes() == edited
    without_figures(f"report {folder}", 0)


def test_force_keeps_a_users_file_and_refuses_one_of_another_kind(without_figures):
    Path("r").mkdir()
    shutil.copy("p.otree", "r/runs.csv")
    assert "runs.csv is a policy" in without_figures(f"{RUN} --force", 2).stderr
    Path("r/runs.csv").unlink()
    shutil.copy("log.csv", "r/timings.csv")
    without_figures(f"{RUN} --force", 0)
    assert [len(pd.read_csv(copy)) for copy in kept("timings.csv", "r")] == [600]
