"""Run a plan's cells, and turn their outcomes into results and files."""

import contextlib
import math
from dataclasses import dataclass
from pathlib import Path

from joblib import cpu_count

from otree_cli.core.listener import Listener
from otree_cli.experiments import cluster, folder
from otree_cli.experiments.bounds import BoundsCell
from otree_cli.experiments.cells import Cell, OfflineCell, Outcome, reference_name
from otree_cli.experiments.journal import Journal, code_version
from otree_cli.experiments.local import run_locally
from otree_cli.experiments.plan import Plan
from otree_cli.io.files import check_destination
from otree_cli.reports.bounds import BoundResults, BoundRun
from otree_cli.reports.comparison import comparison_tables
from otree_cli.reports.results import Results, Run, csv_files
from otree_cli.reports.text_table import TextTable, table_files
from otree_cli.simulation.dataset import Dataset


@dataclass(frozen=True)
class Workers:
    """`jobs` processes on this machine (by default one for each core), or a Dask scheduler's workers."""

    jobs: int | None = None
    scheduler: str | None = None


@dataclass(frozen=True)
class Finished:
    """`failures` names each cell that failed, or that broke a bound."""

    results: Results | BoundResults
    failures: list[str]
    is_whole: bool
    """Whether every cell gave an outcome."""

    def tables(self) -> list[TextTable]:
        if not self.results.runs:
            return []
        return comparison_tables(self.results) if isinstance(self.results, Results) else self.results.tables()

    def text_files(self) -> dict[str, bytes]:
        results = self.results
        tables = table_files(results.name, results.note, self.tables())
        return tables | (csv_files(results) if isinstance(results, Results) else results.csv_files())

    def figure_files(self) -> dict[str, bytes]:
        from otree_cli.reports.figures import figure_files

        return (
            figure_files(self.results) if isinstance(self.results, Results) else self.results.figure_files()
        )


def run_into(out: Path, plan: Plan, workers: Workers, listener: Listener, *, force: bool = False) -> Finished:
    """Run what the folder's journal does not hold yet, and write the results there."""
    check_destination(out / folder.MANIFEST)
    with Journal(out, code_version()) as journal:
        if not force:
            folder.check_owner(out, plan)
        finished = run(plan, workers, listener, journal)
        if finished.results.runs:
            files = finished.text_files() | finished.figure_files()
            folder.write_results(
                out, files | {folder.MANIFEST: folder.manifest_of(plan, files, finished.failures)}
            )
        journal.clear()
    return finished


def run(plan: Plan, workers: Workers, listener: Listener, journal: Journal | None = None) -> Finished:
    tasks, jobs = plan.tasks, workers.jobs or cpu_count()
    outcomes = {n: found for n, task in enumerate(tasks) if journal and (found := journal.find(task))}
    if outcomes:
        listener.notice(f"Resuming: {len(outcomes):,} of {len(tasks):,} cells are already done.")
    # The largest cells go first, so that no core is left with one at the end.
    pending = sorted(
        set(range(len(tasks))) - outcomes.keys(), key=lambda n: (-getattr(tasks[n], "rows", 0), n)
    )
    with contextlib.ExitStack() as stack:
        if workers.scheduler:
            client = stack.enter_context(cluster.connect(workers.scheduler, jobs))
            ending = cluster.run_on_cluster(client, [tasks[n] for n in pending], plan.sources, listener)
        else:
            ending = run_locally([tasks[n] for n in pending], plan.sources, jobs)
        listener.progress(plan.config.name, len(outcomes), len(tasks))
        for position, outcome in stack.enter_context(contextlib.closing(ending)):
            outcomes[pending[position]] = outcome
            if journal and "failure" not in outcome:
                journal.record(tasks[pending[position]], outcome)
            listener.progress(plan.config.name, len(outcomes), len(tasks))
    failures = [
        f"{task.name}: {outcomes[n]['failure']}" for n, task in enumerate(tasks) if "failure" in outcomes[n]
    ]
    done = [(task, outcomes[n]) for n, task in enumerate(tasks) if "failure" not in outcomes[n]]
    if plan.config.kind != "bounds":
        return Finished(
            _comparison(plan, [(task, outcome) for task, outcome in done if isinstance(task, Cell)]),
            failures,
            not failures,
        )
    runs = []
    for task, outcome in done:
        assert isinstance(task, BoundsCell)
        runs += [
            BoundRun(task.variant.id, task.variant.name, actions=task.actions, repeat=task.repeat, **case)
            for case in outcome["cases"]
        ]
        if not all(case["holds"] for case in outcome["cases"]):
            failures.append(f"{task.name}: the bound is broken, or the base regret differs from its formula")
    return Finished(BoundResults(plan.config.name, plan.config.note, runs), failures, len(done) == len(tasks))


def _comparison(plan: Plan, done: list[tuple[Cell, Outcome]]) -> Results:
    config, online = plan.config, plan.config.kind == "online"
    reference = {(c.dataset, c.rows, c.repeat): outcome["error"] for c, outcome in done if c.variant is None}
    runs = [
        Run(
            c.dataset,
            c.algorithm,
            c.rows,
            c.repeat,
            regret=outcome["error"] - reference.get((c.dataset, c.rows, c.repeat), math.nan),
            **outcome,
        )
        for c, outcome in done
        if c.variant is not None
    ]
    overlaps = dict.fromkeys(plan.sources, 0.0)
    for cell, _ in done:
        if isinstance(cell, OfflineCell) and isinstance(source := plan.sources[cell.dataset], Dataset):
            overlaps[cell.dataset] = cell.test_rows / (len(source) - cell.test_rows)
    plural = "s" * (config.repeats > 1)
    if online:
        method = (
            f"The share of wrong plays, exploration included, over {config.repeats} random stream{plural}."
        )
    else:
        varied = any(dataset.logging or dataset.rewards for dataset in config.datasets)
        logs = (
            "each set's own logging and rewards"
            if varied
            else f"{config.logging.name} logging and {config.rewards.name} rewards"
        )
        method = (
            f"Test error over {config.repeats} random split{plural}, with {config.test_fraction:.0%} of the "
            f"rows held out, {logs}."
        )
    references = {name: reference_name(source, online) for name, source in plan.sources.items()}
    sweeps = {variant.id: variant.sweep for variant in plan.variants if variant.sweep}
    return Results(
        config.name,
        online,
        method,
        config.note,
        [v.id for v in plan.variants],
        references,
        overlaps,
        sweeps,
        runs,
    )
