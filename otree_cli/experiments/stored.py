"""Read a results folder back."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from otree_cli.core.errors import InputError
from otree_cli.experiments.cells import OPTIMAL
from otree_cli.experiments.config import Config
from otree_cli.experiments.folder import FORMAT_VERSION, MANIFEST, read_manifest
from otree_cli.experiments.layout import AnyRun, Curves, Layout, layout_of
from otree_cli.io.spelling import unescape_formula
from otree_cli.reports.bounds import BoundRun
from otree_cli.reports.estimators import EstimatorRun
from otree_cli.reports.results import Run

_Key = tuple[str, str, int, int]


@dataclass(frozen=True)
class Stored:
    folder: Path
    manifest: dict[str, Any]
    layout: Layout
    runs: list[AnyRun]
    curves: Curves


def read_results(folder: Path) -> Stored:
    """It needs neither the data nor any code that the config named, and runs none."""
    if not (manifest := read_manifest(folder)):
        cause = f"it has no {MANIFEST} that otree wrote" if folder.is_dir() else "there is no such folder"
        raise InputError(f"Cannot read results from {folder}: {cause}. Give a folder that `otree run` wrote.")
    if (version := manifest.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{folder} is in format version {version}, and this release reads {FORMAT_VERSION}. "
            "Upgrade otree-cli."
        )
    file = MANIFEST
    try:
        layout = (
            Layout.model_validate(manifest["layout"]) if "layout" in manifest else _infer(folder, manifest)
        )
        file = "curves.csv"
        curves = defaultdict(list)
        for row in _rows(folder / file) if layout.kind == "online" else ():
            point = (int(row["rounds"]), int(row["repeats"]), float(row["error"]), _number(row["error_se"]))
            curves[row["dataset"], row["algorithm"]].append(point)
        file = "timings.csv"
        seconds = {}
        for row in (
            _rows(folder / file) if layout.kind in ("offline", "online") and (folder / file).exists() else ()
        ):
            seconds[_key(row)] = (_number(row["fit_seconds"]), _number(row["predict_seconds"]))
        file = "runs.csv"
        runs = [_run(layout, row, seconds) for row in _rows(folder / file)]
        if not runs:
            raise ValueError("it has no runs")
    except (LookupError, TypeError, ValueError, csv.Error) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).splitlines()[0]
        raise InputError(f"{folder / file} is damaged: {cause}. Run its experiment again.") from error
    return Stored(folder, manifest, layout, runs, dict(curves))


def _infer(folder: Path, manifest: Mapping[str, Any]) -> Layout:
    """The first release stored no layout. Its config tells all but the reference, which its table names."""
    config = Config.model_validate(manifest["config"])
    layout = layout_of(config, manifest["checksums"])
    page = folder / "table.md"
    table = page.read_text(encoding="utf-8", errors="replace") if page.is_file() else ""
    named = [
        name for name in ("100 extra-trees", "a linear SVM", "an adaptive linear learner") if name in table
    ]
    for dataset in layout.datasets.values():
        if dataset.protocol["data"].startswith("generated:"):
            dataset.reference = OPTIMAL
        else:
            dataset.reference = f"{' or '.join(named) or 'a learner'} given the full labels"
            dataset.overlap = config.held_out / (1 - config.held_out) * (config.kind == "offline")
    return layout


def _rows(path: Path) -> Iterator[dict[str, str]]:
    for row in csv.DictReader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")):
        if None in row or None in row.values():
            raise ValueError("a row has more or fewer cells than the header")
        yield {column: unescape_formula(cell) for column, cell in row.items()}


def _run(layout: Layout, row: Mapping[str, str], seconds: Mapping[_Key, tuple[float, float]]) -> AnyRun:
    name = row["estimator" if layout.kind == "estimators" else "algorithm"]
    if name not in layout.algorithms or (layout.kind != "bounds" and row["dataset"] not in layout.datasets):
        raise ValueError(f"{MANIFEST} does not list one of its runs of {name!r}")
    if layout.kind == "bounds":
        return BoundRun(
            name,
            layout.algorithms[name].name,
            row["case"],
            actions=int(row["actions"]),
            rows=int(row["rows"]),
            repeat=int(row["repeat"]),
            holds=row["holds"] == "True",
            **{key: float(row[key]) for key in ("policy_regret", "base_regret", "bound", "ratio")},
        )
    if layout.kind == "estimators":
        figures = (float(row["truth"]), float(row["estimate"]), row["covered"] == "1")
        return EstimatorRun(row["dataset"], name, int(row["repeat"]), *figures)
    timings = seconds.get(_key(row), (math.nan, math.nan))
    return Run(*_key(row), float(row["error"]), _number(row["regret"]), *timings)


def _key(row: Mapping[str, str]) -> _Key:
    return row["dataset"], row["algorithm"], int(row["rows"]), int(row["repeat"])


def _number(cell: str) -> float:
    return float(cell) if cell else math.nan
