"""`otree report`: draw stored results again, merged and narrowed, without running any cell."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from otree_cli.core.errors import InputError, Listener, check_choice
from otree_cli.experiments import folder
from otree_cli.experiments.config import Layout, ReportSpec
from otree_cli.experiments.folder import StoredResults
from otree_cli.experiments.journal import Journal, code_version
from otree_cli.experiments.kinds import KINDS
from otree_cli.experiments.plan import digest
from otree_cli.experiments.results import Curves, Results, Run, set_names

_Cells = dict[tuple[object, ...], list[Run]]
_PROVENANCE = ("config", "versions", "failures", "sources")
"""The keys of a manifest that tell where a report's figures came from."""


def report(
    folders: Sequence[Path],
    selection: ReportSpec,
    out: Path | None,
    listener: Listener,
    *,
    force: bool = False,
) -> tuple[Results[Any], Path]:
    """Return the results drawn and their folder. If `out` is the one folder read, its CSV files are kept."""
    parts = [folder.read_results(path) for path in {path.resolve(): path for path in folders}.values()]
    if len(parts) == 1:  # The config's selection holds, unless a flag overrides it.
        selection = _overridden(parts[0].layout.report, selection)
    for name in selection.datasets:
        check_choice("data set", name, (name for part in parts for name in set_names(part.layout.datasets)))
    layout, runs, curves = _merge(parts, selection.datasets, listener)
    shown = KINDS[layout.kind].results(layout, runs, curves).select(**selection.model_dump())
    if not shown.runs:
        raise InputError("None of these algorithms was run on any of these data sets.")
    out = out or Path("results", "report-" + re.sub(r"[\W_]+", "-", layout.name)[:60].strip("-"))
    in_place = any(out.resolve() == part.folder.resolve() for part in parts)
    if in_place and len(parts) > 1:
        advice = "Choose another --out."
        raise InputError(f"{out} is one of the folders to merge, and would be overwritten. {advice}")
    identity = digest(["report", sorted({part.layout.name for part in parts})])
    folder.check_files(out)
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
            layout.report = ReportSpec(against=selection.against)
            sources = [{key: p.manifest[key] for key in _PROVENANCE if key in p.manifest} for p in parts]
            manifest = {"identity": identity, "sources": sources}
            manifest["layout"] = layout.model_dump(exclude_defaults=True)
        folder.write_results(out, files, manifest, listener.notice)
    return shown, out


def _overridden(stored: ReportSpec, flags: ReportSpec) -> ReportSpec:
    algorithms = flags.algorithms or stored.algorithms
    against = stored.against if not flags.algorithms or stored.against in algorithms else None
    datasets = flags.datasets or stored.datasets
    return ReportSpec(algorithms=algorithms, datasets=datasets, against=flags.against or against)


def _merge(
    parts: Sequence[StoredResults], datasets: Sequence[str], listener: Listener
) -> tuple[Layout, list[Run], Curves]:
    """Merge folders, counting a shared run once. If `datasets` are named, only those have to agree."""
    layout = _joined_layout(parts, datasets)
    columns: dict[str, _Cells] = {}
    curves: Curves = {}
    for part in parts:
        cells: dict[str, _Cells] = {name: defaultdict(list) for name in part.layout.algorithms}
        for run in part.runs:
            if not run.dataset or run.dataset in layout.datasets:
                cells[run.algorithm][run.cell].append(run)
        # The settings of a sweep share a column, so they are renamed together.
        groups = defaultdict(list)
        for name, entry in part.layout.algorithms.items():
            groups[entry.group or name].append(name)
        suffixes: dict[str, str] = {}
        for group, names in groups.items():
            suffix = ""
            while not all(_can_take_name(layout, columns, part, name, cells[name], suffix) for name in names):
                suffix += f" ({part.folder.resolve().name})"
            if suffix:
                listener.notice(f"{group!r} in {part.folder} is another one, so it is {group + suffix!r}.")
            suffixes |= dict.fromkeys(names, suffix)
        for name, entry in part.layout.algorithms.items():
            suffix = suffixes[name]
            renamed = entry.model_copy(update={"group": entry.group and entry.group + suffix})
            layout.algorithms.setdefault(name + suffix, renamed)
            column = columns.setdefault(name + suffix, {})
            for cell, runs in cells[name].items():
                column.setdefault(cell, [replace(run, algorithm=name + suffix) for run in runs])
        for (measure, dataset, name), curve in part.curves.items():
            key = (measure, dataset, name + suffixes.get(name, ""))
            if key not in curves or curve[0][1] > curves[key][0][1]:  # Keep the one with the most repeats.
                curves[key] = curve
    runs = [run for column in columns.values() for cell in column.values() for run in cell]
    set_places = {name: place for place, name in enumerate(layout.datasets)}
    places = {name: place for place, name in enumerate(layout.algorithms)}
    runs = KINDS[layout.kind].reconcile(runs)
    runs.sort(key=lambda run: run.sort_key(set_places.get(run.dataset, 0), places[run.algorithm]))
    return layout, runs, curves


def _joined_layout(parts: Sequence[StoredResults], wanted: Sequence[str]) -> Layout:
    first = parts[0]
    layouts = [part.layout for part in parts]
    owners: dict[str, StoredResults] = {}
    for part in parts:
        if part.layout.kind != first.layout.kind:
            raise InputError(
                f"{first.folder} is of kind {first.layout.kind}, and {part.folder} of kind "
                f"{part.layout.kind}. Merge folders of one kind."
            )
        for name, dataset in part.layout.datasets.items():
            if wanted and name not in wanted and dataset.group not in wanted:
                continue
            owner = owners.setdefault(name, part)
            first_seen = owner.layout.datasets[name]
            first_seen.overlap = max(first_seen.overlap, dataset.overlap)  # A manifest may lack it.
            if len(dataset.logger_errors) > len(first_seen.logger_errors):
                first_seen.logger_errors = dataset.logger_errors
            for key in first_seen.protocol | dataset.protocol:
                if dataset.protocol.get(key) != first_seen.protocol.get(key):
                    raise InputError(
                        f"{owner.folder} and {part.folder} differ in the {key} of {name!r}, so their runs "
                        "cannot be paired. Run them alike, or leave that set out with --datasets."
                    )
    methods = [layouts[0].method]
    if any(layout.method != methods[0] for layout in layouts):
        methods = [f"{layout.name}: {layout.method}" for layout in layouts]
    return Layout(
        name=" + ".join(dict.fromkeys(layout.name for layout in layouts)),
        kind=first.layout.kind,
        note=" ".join(dict.fromkeys(layout.note for layout in layouts if layout.note)),
        method=" ".join(methods),
        algorithms={},
        datasets={name: owner.layout.datasets[name] for name, owner in owners.items()},
        merged=len(parts) > 1 or first.layout.merged,
    )


def _can_take_name(
    layout: Layout, columns: dict[str, _Cells], part: StoredResults, name: str, cells: _Cells, suffix: str
) -> bool:
    """Whether the name is free, or is the same algorithm's: by their shared runs, or else by settings."""
    entry = part.layout.algorithms[name]
    if (known := layout.algorithms.get(name + suffix)) is None:
        if entry.group:
            return entry.group + suffix not in layout.algorithms
        return all(taken.group != name + suffix for taken in layout.algorithms.values())
    column = columns[name + suffix]
    if shared := column.keys() & cells.keys():
        known_values = [[run.measurement for run in column[cell]] for cell in shared]
        return known_values == [[run.measurement for run in cells[cell]] for cell in shared]
    return (known.name, known.settings) == (entry.name, entry.settings)
