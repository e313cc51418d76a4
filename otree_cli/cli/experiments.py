"""`otree run`, `otree compare`, `otree report` and `otree reproduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from otree_cli.cli.console import FAILED, Terminal, paragraph, say, show_tables, split
from otree_cli.core.errors import InputError

if TYPE_CHECKING:
    from otree_cli.experiments.kinds.base import Plan

Datasets = Annotated[str | None, Option(metavar="NAME_OR_PATH,...", help="The data sets to use.")]
Repeats = Annotated[int | None, Option(metavar="N", help="How many random splits or streams.")]
Seed = Annotated[int | None, Option(metavar="N", help="The seed that all others derive from.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The results folder. Default: results/NAME.")]
Force = Annotated[bool, Option("--force", help="Replace another config's results.")]
Jobs = Annotated[int | None, Option(min=1, metavar="N", help="Worker processes. Default: one for each core.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler, tcp://HOST:PORT, or local.")
]
Label = Annotated[str | None, Option(metavar="COLUMN", help="A file's label. Default: its last column.")]
TextColumns = Annotated[str | None, Option(metavar="COLS", help="A file's columns to read as categories.")]
Shown = Annotated[str | None, Option(metavar="NAME,...", help="The data sets to show, in order.")]
Against = Annotated[str | None, Option(metavar="NAME", help="The algorithm that others are compared with.")]
Target = Annotated[Path | None, Option(metavar="DIR", help="Where to write. Default: results/report-NAME.")]
ResultsOut = Annotated[Path | None, Option(metavar="DIR", help="The folder of results. Default: results.")]
Only = Annotated[str | None, Option(metavar="NAME,...", help="With --check: these experiments alone.")]
_MOST_FAILURES_SHOWN = 20


def run(
    config: Annotated[Path, typer.Argument(help="The experiment's YAML file.")],
    datasets: Datasets = None,
    repeats: Repeats = None,
    seed: Seed = None,
    out: Out = None,
    force: Force = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Run the experiment in a config, and write its tables and figures.

    Only the cells that are new or changed since the last run are computed.

    Example: otree run configs/uci.yaml
    """
    from otree_cli.experiments.plan import plan_file

    plan = plan_file(config, Terminal(), datasets=split(datasets), repeats=repeats, seed=seed)
    _run(plan, out, force, jobs, scheduler)


def compare(
    *,
    algos: Annotated[str, Option(metavar="NAME,...", help="The algorithms; `otree algos` lists them.")],
    datasets: Datasets = None,
    label: Label = None,
    learner: Annotated[str | None, Option(metavar="NAME", help="The base learner, or a dotted path.")] = None,
    online: Annotated[bool, Option("--online", help="Play a round at a time.")] = False,
    drop: Annotated[str | None, Option(metavar="COLS", help="A file's columns to leave out.")] = None,
    text: TextColumns = None,
    decimal: Annotated[str | None, Option(metavar="point|comma", help="A file's decimal mark.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="A file's encoding.")] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet.")] = None,
    repeats: Repeats = None,
    seed: Seed = None,
    out: Out = None,
    force: Force = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Compare algorithms with no config, by default on the 13 bundled sets.

    Example: otree compare --algos offset,argmax,iw
    """
    from otree_cli.experiments.plan import plan_comparison

    reading: dict[str, object] = {"label": label, "drop": split(drop), "text": split(text)}
    reading |= {"decimal": decimal, "encoding": encoding, "sheet": sheet}
    general = {"kind": "online" if online else None, "repeats": repeats, "seed": seed}
    plan = plan_comparison(split(algos) or [], learner, split(datasets), reading, general, Terminal())
    _run(plan, out, force, jobs, scheduler)


def report(
    results: Annotated[list[Path], typer.Argument(help="Results folders, of one kind.")],
    algos: Annotated[str | None, Option(metavar="NAME,...", help="The algorithms to show, in order.")] = None,
    datasets: Shown = None,
    against: Against = None,
    out: Target = None,
    force: Force = False,
) -> None:
    """Redraw the tables and figures of stored results, merging several folders.

    Example: otree report results/uci results/best --against auto
    """
    from otree_cli.experiments import reporting
    from otree_cli.experiments.config import ReportSpec

    choice = ReportSpec(algorithms=split(algos) or [], datasets=split(datasets) or [], against=against)
    shown, out = reporting.report(results, choice, out, Terminal(), force=force)
    show_tables(shown.tables())
    paragraph(shown.note)
    say(f"Wrote {out}", err=True)


def reproduce(
    check: Annotated[
        bool, Option("--check", help="Change no file; exit 1 if the stored results no longer hold.")
    ] = False,
    rcv1: Annotated[Path | None, Option(metavar="PATH", help="An svmlight sample of RCV1.")] = None,
    out: ResultsOut = None,
    only: Only = None,
    force: Force = False,
    jobs: Jobs = None,
) -> None:
    """Test the published claims, and write a verdict on each.

    Example: otree reproduce --check
    """
    from otree_cli.experiments import reproduction
    from otree_cli.experiments.runner import Workers

    with Terminal() as terminal:
        if check:
            report = reproduction.check(out, rcv1, split(only), Workers(jobs), terminal)
        elif split(only) is not None:
            raise InputError("--only goes with --check. To write one experiment's results, use `otree run`.")
        else:
            report = reproduction.write(out or Path("results"), rcv1, Workers(jobs), terminal, force=force)
    show_tables([report.summary()])
    _fail_on(report.problems)
    page = report.folder / "README.md"
    paragraph(f"The results in {report.folder} still hold." if check else f"Wrote {page}")


def _run(plan: "Plan", out: Path | None, force: bool, jobs: int | None, scheduler: str | None) -> None:
    from otree_cli.experiments.runner import Workers, run_into

    out = out or Path("results", plan.config.name)
    with Terminal() as terminal:
        finished = run_into(out, plan, Workers(jobs, scheduler), terminal, force=force)
    show_tables(finished.shown.tables())
    if finished.results.runs:
        paragraph(plan.config.note)
        say(f"Wrote {out}", err=True)
    _fail_on(finished.failures)


def _fail_on(problems: list[str]) -> None:
    for problem in problems[:_MOST_FAILURES_SHOWN]:
        say(f"Failed: {problem}", err=True)
    if len(problems) > _MOST_FAILURES_SHOWN:
        say(f"Failed: {len(problems) - _MOST_FAILURES_SHOWN:,} more.", err=True)
    if problems:
        raise typer.Exit(FAILED)
