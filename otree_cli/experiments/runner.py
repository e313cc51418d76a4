"""Run the cells of a plan that are not done yet, and write the results."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from joblib import cpu_count

from otree_cli.core.errors import Failure, Listener, listing
from otree_cli.experiments import folder, schedulers
from otree_cli.experiments.config import Layout
from otree_cli.experiments.journal import Journal, code_version
from otree_cli.experiments.kinds.base import Outcome, Plan
from otree_cli.experiments.results import Results


@dataclass(frozen=True)
class Workers:
    """`jobs` processes on this machine (by default one for each core), or a Dask scheduler's workers."""

    jobs: int | None = None
    scheduler: str | None = None


@dataclass(frozen=True)
class Finished:
    """The results of a run. `failures` has each cell that failed or broke a bound."""

    layout: Layout
    results: Results[Any]
    failures: list[Failure]
    is_complete: bool
    """Whether every cell gave an outcome."""

    @property
    def shown(self) -> Results[Any]:
        """The results that the tables and figures show. The CSV files hold all of them."""
        return self.results.select(**self.layout.report.model_dump())

    def text_files(self) -> dict[str, bytes]:
        return self.shown.table_files() | self.results.csv_files()


def run_into(out: Path, plan: Plan, workers: Workers, listener: Listener, *, force: bool = False) -> Finished:
    """Run what the folder's journal does not hold yet, and write the results there."""
    layout = plan.kind.layout(plan.config, plan.conditions)
    plan.kind.results(layout, [], {}).select(**layout.report.model_dump())  # Refuses unknown names early.
    folder.check_files(out)
    with Journal(out, code_version()) as journal:
        if not force:
            folder.check_owner(out, plan)
        finished = run(plan, workers, listener, journal)
        if finished.results.runs:
            files = finished.text_files() | finished.shown.figure_files(listener.notice)
            manifest = folder.manifest_of(plan, finished.layout, list(map(str, finished.failures)))
            folder.write_results(out, files, manifest, listener.notice)
            journal.forget_other_versions()
    return finished


def run(plan: Plan, workers: Workers, listener: Listener, journal: Journal | None = None) -> Finished:
    """Run the cells that the journal lacks, or with no journal all of them."""
    tasks = plan.tasks
    jobs = workers.jobs or cpu_count()
    outcomes = {n: outcome for n, task in enumerate(tasks) if journal and (outcome := journal.find(task))}
    if outcomes:
        listener.notice(f"Resuming: {len(outcomes):,} of {len(tasks):,} cells are already done.")
    pending = [n for n in range(len(tasks)) if n not in outcomes]
    pending.sort(key=lambda n: plan.kind.start_order(tasks[n]))
    to_do = [tasks[n] for n in pending]
    with contextlib.ExitStack() as stack:
        if workers.scheduler and pending:
            client = stack.enter_context(schedulers.connect(workers.scheduler, jobs))
            completed = schedulers.run_on_cluster(client, to_do, plan.sources, listener)
        else:
            keys = [plan.kind.batch_key(task) for task in to_do]
            may_fork = not plan.runs_outside_code
            completed = schedulers.run_locally(to_do, plan.sources, jobs, keys, may_fork=may_fork)
        listener.progress(plan.config.name, len(outcomes), len(tasks))
        for position, outcome in stack.enter_context(contextlib.closing(completed)):
            outcomes[pending[position]] = outcome
            if journal and "failure" not in outcome:
                journal.record(to_do[position], outcome)
            listener.progress(plan.config.name, len(outcomes), len(tasks))
    ordered = [outcomes[n] for n in range(len(tasks))]
    _pass_on_notices(tasks, ordered, listener)
    return _collect(plan, ordered)


def _pass_on_notices(tasks: list[Any], outcomes: list[Outcome], listener: Listener) -> None:
    """Give one notice for each algorithm, however many of its cells had one."""
    first: dict[str, str] = {}
    places: dict[str, list[str]] = {}
    for task, outcome in zip(tasks, outcomes, strict=True):
        for notice in outcome.get("notices", ()):
            first.setdefault(task.algorithm, f"{task}: {notice}")
            places.setdefault(task.algorithm, []).append(task.condition.name)
    for name, notice in first.items():
        others = places[name][1:]
        more = f" The same holds for {len(others):,} more log(s), of {listing(dict.fromkeys(others), 4)}."
        listener.notice(notice + more if others else notice)


def _collect(plan: Plan, outcomes: list[Outcome]) -> Finished:
    """Turn the outcomes, one for each of the plan's tasks, into results."""
    done = []
    failures = []
    for task, outcome in zip(plan.tasks, outcomes, strict=True):
        if "failure" in outcome:
            failures.append(Failure(str(task), outcome["failure"], outcome.get("traceback", "")))
        else:
            done.append((task, outcome))
    layout = plan.kind.layout(plan.config, plan.conditions)
    results = plan.kind.results(layout, list(plan.kind.runs(plan, done, layout)), {})
    return Finished(layout, results, [*failures, *plan.kind.faults(done)], is_complete=not failures)
