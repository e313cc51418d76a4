"""What it takes, beside the runs, to draw an experiment's results and to merge them with others."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from otree_cli.experiments.config import Config, Kind, ReportSpec
from otree_cli.experiments.plan import simulators
from otree_cli.experiments.variants import spell_out
from otree_cli.reports.bounds import BoundResults, BoundRun
from otree_cli.reports.estimators import EstimatorResults, EstimatorRun
from otree_cli.reports.result_files import AnyResults
from otree_cli.reports.results import CurvePoint, Results, Run, SweepPoint

AnyRun = Run | EstimatorRun | BoundRun
Curves = dict[tuple[str, str], list[CurvePoint]]


class AlgorithmLayout(BaseModel):
    name: str
    settings: str
    group: str | None = None
    swept: dict[str, Any] = {}


class DatasetLayout(BaseModel):
    protocol: dict[str, str]
    """All that decides its splits and logs. Runs can be paired only if they agree on this."""
    reference: str = ""
    overlap: float = 0.0
    ips_rmse: float = 0.0


class Layout(BaseModel):
    """The `layout` of a manifest."""

    name: str
    kind: Kind
    note: str
    method: str
    algorithms: dict[str, AlgorithmLayout]
    datasets: dict[str, DatasetLayout]
    report: ReportSpec = ReportSpec()
    merged: bool = False

    def results(self, runs: Sequence[AnyRun], curves: Curves | None = None) -> AnyResults:
        if self.kind == "bounds":
            return BoundResults(self.name, self.note, [run for run in runs if isinstance(run, BoundRun)])
        if self.kind == "estimators":
            closed_forms = {name: dataset.ips_rmse for name, dataset in self.datasets.items()}
            estimates = [run for run in runs if isinstance(run, EstimatorRun)]
            return EstimatorResults(
                self.name, self.method, self.note, [*self.algorithms], closed_forms, estimates
            )
        return Results(
            self.name,
            self.kind == "online",
            self.method,
            self.note,
            [*self.algorithms],
            {name: dataset.reference for name, dataset in self.datasets.items()},
            {name: dataset.overlap for name, dataset in self.datasets.items()},
            {name: SweepPoint(a.group, a.swept) for name, a in self.algorithms.items() if a.group},
            [run for run in runs if isinstance(run, Run)],
            merged=self.merged,
            stored_curves=curves or {},
        )


def layout_of(config: Config, checksums: Mapping[str, str]) -> Layout:
    """As far as a config tells. `checksums` names its data sets, in order."""
    algorithms = {
        variant.id: AlgorithmLayout(
            name=variant.name,
            settings=json.dumps(variant.settings, default=str),
            group=variant.sweep.group if variant.sweep else None,
            swept=variant.sweep.settings if variant.sweep else {},
        )
        for spec in config.contestants
        for variant in spell_out(spec)
    }
    datasets = {}
    for (name, checksum), spec in zip(checksums.items(), config.datasets, strict=True):
        protocol = {"data": checksum, "seed": config.seed, "test_fraction": round(config.held_out, 4)}
        protocol |= simulators(config, spec)
        datasets[name] = DatasetLayout(protocol={key: str(value) for key, value in protocol.items()})
    return Layout(
        name=config.name,
        kind=config.kind,
        note=config.note,
        method=_method(config),
        algorithms=algorithms,
        datasets=datasets,
        report=config.report,
    )


def _method(config: Config) -> str:
    plural = "s" * (config.repeats > 1)
    if config.kind == "bounds":
        return ""
    if config.kind == "online":
        return f"The share of wrong plays, exploration included, over {config.repeats} random stream{plural}."
    varied = any(dataset.logging or dataset.rewards or dataset.target for dataset in config.datasets)
    if config.kind == "estimators":
        logs = f"{config.logging.name} logging and a {config.target.name} target"
        return (
            f"Estimates of a linear classifier's error from {config.repeats} log{plural} of the "
            f"{config.held_out:.0%} of the rows that are held out, with "
            + ("each set's own logging and target." if varied else f"{logs}.")
        )
    logs = f"{config.logging.name} logging and {config.rewards.name} rewards"
    return (
        f"Test error over {config.repeats} random split{plural}, with {config.held_out:.0%} of the rows held "
        "out, " + ("each set's own logging and rewards." if varied else f"{logs}.")
    )
