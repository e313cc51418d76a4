"""`otree report`: draw stored results again, merged and narrowed, without running any cell."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from otree_cli.core.errors import InputError, check_choice
from otree_cli.core.listener import Listener
from otree_cli.experiments import folder
from otree_cli.experiments.config import ReportSpec
from otree_cli.experiments.journal import Journal, code_version
from otree_cli.experiments.kinds import KINDS
from otree_cli.experiments.merging import merge
from otree_cli.experiments.plan import digest
from otree_cli.io.files import check_destination
from otree_cli.reports.results import Results

_PROVENANCE = ("config", "versions", "failures", "sources")
"""The keys of a manifest that tell where a report's figures came from."""


def report(
    folders: Sequence[Path], choice: ReportSpec, out: Path | None, listener: Listener, *, force: bool = False
) -> tuple[Results[Any], Path]:
    """Returns what was drawn, and where. If `out` is the one folder read, its CSV files stay as they are."""
    parts = [folder.read_results(path) for path in {path.resolve(): path for path in folders}.values()]
    if len(parts) == 1:  # What its config chose holds, unless it is chosen anew.
        choice = _over(parts[0].layout.report, choice)
    for name in choice.datasets:
        check_choice("data set", name, (name for part in parts for name in part.layout.datasets))
    layout, runs, curves = merge(parts, choice.datasets, listener)
    shown = KINDS[layout.kind].results(layout, runs, curves).select(**choice.model_dump())
    if not shown.runs:
        raise InputError("None of these algorithms was run on any of these data sets.")
    out = out or Path("results", "report-" + re.sub(r"[\W_]+", "-", layout.name)[:60].strip("-"))
    in_place = any(out.resolve() == part.folder.resolve() for part in parts)
    if in_place and len(parts) > 1:
        raise InputError(
            f"{out} is one of the folders to merge, and would be overwritten. Choose another --out."
        )
    identity = digest(["report", sorted({part.layout.name for part in parts})])
    check_destination(out / folder.MANIFEST)
    with Journal(out, code_version()):  # For its lock.
        if not force and not in_place:
            folder.check_identity(out, identity)
        files = shown.table_files() | shown.figure_files(listener.notice)
        if in_place:
            files |= {name: (out / name).read_bytes() for name in folder.DATA_FILES if (out / name).is_file()}
            manifest = parts[0].manifest
        else:
            files |= shown.csv_files()
            layout.algorithms = {name: layout.algorithms[name] for name in shown.algorithms}
            layout.datasets = shown.sets
            layout.report = ReportSpec(against=choice.against)
            sources = [{key: p.manifest[key] for key in _PROVENANCE if key in p.manifest} for p in parts]
            manifest = {"identity": identity, "sources": sources}
            manifest["layout"] = layout.model_dump(exclude_defaults=True)
        folder.write_results(out, files, manifest)
    return shown, out


def _over(stored: ReportSpec, given: ReportSpec) -> ReportSpec:
    algorithms = given.algorithms or stored.algorithms
    against = stored.against if not given.algorithms or stored.against in algorithms else None
    return ReportSpec(
        algorithms=algorithms, datasets=given.datasets or stored.datasets, against=given.against or against
    )
