"""`otree run`, `otree compare`, `otree report` and `otree reproduce`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from otree_cli.cli.console import Failures, Terminal, flag, option, paragraph, say, show_tables, split
from otree_cli.cli.log_options import COSTS, LABELS
from otree_cli.core.errors import InputError

if TYPE_CHECKING:
    from otree_cli.experiments.kinds.base import Plan

_DATASETS = option("NAME_OR_PATH,...", "The data sets to use, or a folder of them.")
_REPEATS = option("N", "How many random splits or streams.")
_SEED = option("N", "The seed that all others derive from.")
_OUT = option("DIR", "The results folder. Default: results/NAME.")
_FORCE = flag("--force", "Replace another config's results, keeping a copy.")
_JOBS = option("N", "Worker processes. Default: one for each core.", min=1)
_SCHEDULER = option("ADDRESS", "A Dask scheduler, tcp://HOST:PORT, or local.")


def run(
    config: Path = typer.Argument(help="The experiment's YAML file."),
    datasets: str | None = _DATASETS,
    repeats: int | None = _REPEATS,
    seed: int | None = _SEED,
    out: Path | None = _OUT,
    force: bool = _FORCE,
    jobs: int | None = _JOBS,
    scheduler: str | None = _SCHEDULER,
) -> None:
    """Run the experiment in a config, and write its tables and figures.

    Only the cells that are new or changed since the last run are computed.

    Example: otree run configs/uci.yaml
    """
    from otree_cli.experiments.plan import plan_file

    plan = partial(plan_file, config, datasets=split(datasets), repeats=repeats, seed=seed)
    _run(plan, out, force, jobs, scheduler)


def compare(
    *,
    algos: str = option("NAME,...", "The algorithms; `otree algos` lists them.", ...),
    datasets: str | None = _DATASETS,
    label: str | None = option(
        "COLUMN", "A file's label. Default: the column named label, or else the last."
    ),
    labels: str | None = LABELS,
    costs: str | None = COSTS,
    learner: str | None = option("NAME", "The base learner, or a dotted path."),
    online: bool = flag("--online", "Play a round at a time."),
    drop: str | None = option("COLS", "A file's columns to leave out."),
    text: str | None = option("COLS", "A file's columns to read as categories."),
    decimal: str | None = option("point|comma", "A file's decimal mark."),
    encoding: str | None = option("NAME", "A file's encoding."),
    sheet: str | None = option("NAME", "A workbook's sheet."),
    repeats: int | None = _REPEATS,
    seed: int | None = _SEED,
    out: Path | None = _OUT,
    force: bool = _FORCE,
    jobs: int | None = _JOBS,
    scheduler: str | None = _SCHEDULER,
) -> None:
    """Compare algorithms with no config, by default on the 13 bundled sets.

    Example: otree compare --algos offset,argmax,iw
    """
    from otree_cli.experiments.plan import plan_comparison

    reading: dict[str, object] = {"label": label, "drop": split(drop), "text": split(text)}
    reading |= {"labels": split(labels), "costs": split(costs)}
    reading |= {"decimal": decimal, "encoding": encoding, "sheet": sheet}
    general = {"kind": "online" if online else None, "repeats": repeats, "seed": seed}
    plan = partial(plan_comparison, split(algos) or [], learner, split(datasets), reading, general)
    _run(plan, out, force, jobs, scheduler)


def report(
    results: list[Path] = typer.Argument(help="Results folders, of one kind."),
    algos: str | None = option("NAME,...", "The algorithms to show, in order."),
    datasets: str | None = option("NAME,...", "The data sets to show, in order."),
    against: str | None = option("NAME", "The algorithm that others are compared with."),
    out: Path | None = option("DIR", "Where to write. Default: results/report-NAME."),
    force: bool = _FORCE,
) -> None:
    """Redraw the tables and figures of stored results, merging several folders.

    Example: otree report results/uci results/best --against auto
    """
    from otree_cli.experiments import reporting
    from otree_cli.experiments.config import ReportSpec

    selection = ReportSpec(algorithms=split(algos) or [], datasets=split(datasets) or [], against=against)
    with Terminal() as terminal:
        shown, out = reporting.report(results, selection, out, terminal, force=force)
    show_tables(shown.tables())
    paragraph(shown.note)
    say(f"Wrote {out}", err=True)


def reproduce(
    check: bool = flag("--check", "Change no file; exit 1 if the stored results no longer hold."),
    rcv1: Path | None = option("PATH", "An svmlight sample of RCV1."),
    out: Path | None = option("DIR", "The folder of results. Default: results."),
    only: str | None = option("NAME,...", "With --check: these experiments alone."),
    force: bool = _FORCE,
    jobs: int | None = _JOBS,
) -> None:
    """Test the published claims, and write a verdict on each.

    Example: otree reproduce --check
    """
    from otree_cli.experiments import reproduction
    from otree_cli.experiments.runner import Workers

    with Terminal() as terminal:
        if check:
            result = reproduction.check(out, rcv1, split(only), Workers(jobs), terminal)
        elif split(only) is not None:
            raise InputError("--only goes with --check. To write one experiment's results, use `otree run`.")
        else:
            result = reproduction.write(out or Path("results"), rcv1, Workers(jobs), terminal, force=force)
    show_tables(result.pages.summary())
    if result.problems:
        raise Failures(result.problems)
    page = result.folder / "README.md"
    paragraph(f"The results in {result.folder} still hold." if check else f"Wrote {page}")


def _run(
    make_plan: Callable[[Terminal], "Plan"],
    out: Path | None,
    force: bool,
    jobs: int | None,
    scheduler: str | None,
) -> None:
    from otree_cli.experiments.runner import Workers, run_into

    with Terminal() as terminal:
        plan = make_plan(terminal)
        out = out or Path("results", plan.config.name)
        finished = run_into(out, plan, Workers(jobs, scheduler), terminal, force=force)
    show_tables(finished.shown.tables())
    if finished.results.runs:
        paragraph(plan.config.note)
        say(f"Wrote {out}", err=True)
    if finished.failures:
        raise Failures(finished.failures)
