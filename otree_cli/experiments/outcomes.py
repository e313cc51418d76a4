"""Turn the outcomes of a plan's cells into results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from otree_cli.core.errors import check_choice
from otree_cli.experiments.bounds import BoundsCell
from otree_cli.experiments.cells import Cell, OfflineCell, Outcome, reference_name
from otree_cli.experiments.estimation import EstimatorCell
from otree_cli.experiments.layout import AnyRun, Layout, layout_of
from otree_cli.experiments.plan import Plan
from otree_cli.reports.bounds import BoundRun
from otree_cli.reports.estimators import EstimatorRun
from otree_cli.reports.result_files import AnyResults, data_files, tables_as_files
from otree_cli.reports.results import Run
from otree_cli.reports.selection import select
from otree_cli.simulation.dataset import Dataset


@dataclass(frozen=True)
class Finished:
    """`failures` names each cell that failed, or that broke a bound."""

    layout: Layout
    results: AnyResults
    failures: list[str]
    is_whole: bool
    """Whether every cell gave an outcome."""

    @property
    def shown(self) -> AnyResults:
        """What the tables and figures show. The CSV files hold all."""
        return select(self.results, **self.layout.report.model_dump())

    def text_files(self) -> dict[str, bytes]:
        return tables_as_files(self.shown) | data_files(self.results)


def check_report(plan: Plan) -> None:
    """Refuse a choice of names that the config lacks."""
    layout = layout_of(plan.config, plan.checksums)
    choice = layout.report.model_dump()
    if layout.kind == "bounds":  # Its results know only the algorithms that have runs.
        for name in choice.pop("algorithms"):
            check_choice("algorithm", name, layout.algorithms)
    select(layout.results([]), **choice)


def collect(plan: Plan, outcomes: Sequence[Outcome]) -> Finished:
    """`outcomes` runs parallel to the plan's tasks."""
    layout = layout_of(plan.config, plan.checksums)
    runs = list[AnyRun]()
    pairs = list(zip(plan.tasks, outcomes, strict=True))
    failures = [f"{task.name}: {outcome['failure']}" for task, outcome in pairs if "failure" in outcome]
    done = [(task, outcome) for task, outcome in pairs if "failure" not in outcome]
    references = {
        (task.dataset, task.rows, task.repeat): outcome["error"]
        for task, outcome in done
        if isinstance(task, Cell) and task.variant is None
    }
    for task, outcome in done:
        if isinstance(task, BoundsCell):
            names = (task.variant.id, task.variant.name)
            runs += [
                BoundRun(*names, actions=task.actions, repeat=task.repeat, **c) for c in outcome["cases"]
            ]
            if not all(case["holds"] for case in outcome["cases"]):
                failures.append(
                    f"{task.name}: the bound is broken, or the base regret differs from its formula"
                )
        elif isinstance(task, EstimatorCell):
            layout.datasets[task.dataset].ips_rmse = round(outcome["ips_rmse"], 6)
            logs = zip(task.repeats, outcome["estimates"], outcome["covered"], strict=True)
            runs += [
                EstimatorRun(task.dataset, task.variant.id, n, outcome["truth"], *log) for n, *log in logs
            ]
        elif isinstance(task, Cell) and task.variant is not None:
            regret = outcome["error"] - references.get((task.dataset, task.rows, task.repeat), math.nan)
            runs.append(Run(task.dataset, task.algorithm, task.rows, task.repeat, regret=regret, **outcome))
            source = plan.sources[task.dataset]
            dataset = layout.datasets[task.dataset]
            dataset.reference = reference_name(source, layout.kind == "online")
            if isinstance(task, OfflineCell) and isinstance(source, Dataset):
                dataset.overlap = task.test_rows / (len(source) - task.test_rows)
    return Finished(layout, layout.results(runs), failures, len(done) == len(pairs))
