"""`otree report`: draw stored results again, merged and narrowed, without running any cell."""

import re
from collections.abc import Sequence
from pathlib import Path

from otree_cli.core.errors import InputError, check_choice
from otree_cli.core.listener import Listener
from otree_cli.experiments import folder
from otree_cli.experiments.config import ReportSpec
from otree_cli.experiments.journal import Journal, code_version
from otree_cli.experiments.layout import Layout
from otree_cli.experiments.merging import merge
from otree_cli.experiments.plan import digest
from otree_cli.experiments.stored import Stored, read_results
from otree_cli.io.files import check_destination
from otree_cli.reports.result_files import AnyResults, data_files, figures_as_files, tables_as_files
from otree_cli.reports.selection import select


def report(
    folders: Sequence[Path], choice: ReportSpec, out: Path | None, listener: Listener, *, force: bool = False
) -> tuple[AnyResults, Path]:
    """Returns what was drawn, and where. If `out` is the one folder read, its CSV files stay as they are."""
    parts = [read_results(path) for path in {path.resolve(): path for path in folders}.values()]
    if len(parts) == 1:  # What its config chose holds, unless it is chosen anew.
        choice = _over(parts[0].layout.report, choice)
    for name in choice.datasets:
        check_choice("data set", name, (name for part in parts for name in part.layout.datasets))
    layout, runs, curves = merge(parts, choice.datasets, listener)
    shown = select(layout.results(runs, curves), **choice.model_dump())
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
        files = tables_as_files(shown) | figures_as_files(shown, listener.notice)
        if in_place:
            files |= {name: (out / name).read_bytes() for name in folder.DATA_FILES if (out / name).is_file()}
            manifest = parts[0].manifest
        else:
            files |= data_files(shown)
            manifest = {
                "identity": identity,
                "sources": [_source(part) for part in parts],
                "layout": _narrowed(layout, shown, choice).model_dump(exclude_defaults=True),
            }
        folder.write_results(out, files, manifest)
    return shown, out


def _over(stored: ReportSpec, given: ReportSpec) -> ReportSpec:
    algorithms = given.algorithms or stored.algorithms
    against = stored.against if not given.algorithms or stored.against in algorithms else None
    return ReportSpec(
        algorithms=algorithms, datasets=given.datasets or stored.datasets, against=given.against or against
    )


def _narrowed(layout: Layout, shown: AnyResults, choice: ReportSpec) -> Layout:
    return layout.model_copy(
        update={
            "algorithms": {name: layout.algorithms[name] for name in shown.algorithms},
            "datasets": {name: layout.datasets[name] for name in choice.datasets or layout.datasets},
            "report": ReportSpec(against=choice.against),
        }
    )


def _source(part: Stored) -> dict[str, object]:
    """Where a report's figures came from."""
    return {
        key: part.manifest[key]
        for key in ("config", "versions", "failures", "sources")
        if key in part.manifest
    }
