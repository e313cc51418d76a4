"""A results folder: which config owns it, reading it back, and keeping the files that a run replaces."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from otree_cli.core.errors import InputError
from otree_cli.experiments.conditions import Condition, conditions_of
from otree_cli.experiments.config import Config, Layout, names_environment
from otree_cli.experiments.journal import checksum, library_versions
from otree_cli.experiments.kinds import KINDS
from otree_cli.experiments.kinds.base import Plan, parsing
from otree_cli.experiments.kinds.policies import OPTIMAL
from otree_cli.experiments.results import Curves, Run
from otree_cli.io.file_kinds import FileKind
from otree_cli.io.files import Output, check_destination, keep_earlier

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_TIMINGS = "timings.csv"
DATA_FILES = ("runs.csv", "summary.csv", "curves.csv", "regret.csv", "tuning.csv", _TIMINGS)
_TEXT_FILES = (MANIFEST, *DATA_FILES, "table.md", "table.tex")
_FIGURES = ("errors", "curves", "regret", "learning-curve", "sweep", "bounds", "rmse", "critical-difference")
RESULT_FILES = (*_TEXT_FILES, *(f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf")))
_NUMBER = re.compile(rb"\d[\d.e+-]*")


@dataclass(frozen=True)
class StoredResults:
    folder: Path
    manifest: dict[str, Any]
    layout: Layout
    runs: list[Run]
    curves: Curves


def read_manifest(folder: Path) -> dict[str, Any]:
    """The folder's manifest, or an empty dict if it has none that otree wrote."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return {}
    return manifest if isinstance(manifest, dict) and {"identity", "files"} <= manifest.keys() else {}


def read_results(folder: Path) -> StoredResults:
    """Read a results folder. This needs neither the data nor any code that the config named."""
    manifest = read_manifest(folder)
    if not manifest:
        cause = f"it has no {MANIFEST} that otree wrote" if folder.is_dir() else "there is no such folder"
        raise InputError(f"Cannot read results from {folder}: {cause}. Give a folder that `otree run` wrote.")
    if (version := manifest.get("format_version")) != FORMAT_VERSION:
        cause = f"{folder} is in format version {version}"
        raise InputError(f"{cause}, and this release reads {FORMAT_VERSION}. Upgrade otree-cli.")
    with parsing(folder / MANIFEST):
        has_layout = "layout" in manifest
        layout = Layout.model_validate(manifest["layout"]) if has_layout else _infer_layout(folder, manifest)
    curves = KINDS[layout.kind].read_curves(folder)
    runs = KINDS[layout.kind].read_runs(folder, layout)
    if not runs:
        raise InputError(f"{folder / 'runs.csv'} is damaged: it has no runs. Run its experiment again.")
    return StoredResults(folder, manifest, layout, runs, curves)


def _infer_layout(folder: Path, manifest: Mapping[str, Any]) -> Layout:
    """The layout for a manifest that has none: from its config, and the reference that table.md names."""
    config = Config.model_validate(manifest["config"])
    sets = zip(config.datasets, manifest["checksums"].items(), strict=True)
    conditions: list[Condition] = []
    for spec, (name, data_checksum) in sets:
        conditions += conditions_of(config, spec, name, data_checksum, None)
    layout = KINDS[config.kind].layout(config, conditions)
    page = folder / "table.md"
    table = page.read_text(encoding="utf-8", errors="replace") if page.is_file() else ""
    learners = ("100 extra-trees", "a linear SVM", "an adaptive linear learner")
    named = [name for name in learners if name in table]
    for dataset in layout.datasets.values():
        if dataset.protocol["data"].startswith("generated:"):
            dataset.reference = OPTIMAL
        else:
            dataset.reference = f"{' or '.join(named) or 'a learner'} given the full labels"
            if KINDS[config.kind].overlapping:
                dataset.overlap = config.test_fraction / (1 - config.test_fraction)
    return layout


def check_files(folder: Path) -> None:
    """Refuse a folder that cannot be written, or has a file of another kind under the name of a result."""
    for name in RESULT_FILES:
        check_destination(folder / name, _kind_of_result(name))


def check_owner(folder: Path, plan: Plan) -> None:
    """Refuse a folder that holds the results of a config other than this one or an edit of it."""
    if not _is_same_config_edited(read_manifest(folder), plan):
        check_identity(folder, plan.identity)


def check_identity(folder: Path, identity: str) -> None:
    manifest = read_manifest(folder)
    if manifest.get("identity") != identity and any((folder / name).exists() for name in RESULT_FILES):
        whose = "the results of another experiment" if manifest else "files of the same names"
        raise InputError(f"{folder} holds {whose}. Choose another --out, or replace them with --force.")


def manifest_of(plan: Plan, layout: Layout, failures: list[str]) -> dict[str, Any]:
    config = plan.config.model_dump(exclude_none=True)
    for dataset in config["datasets"]:
        # The checksum identifies the data, and where a user keeps it is private.
        dataset |= {key: Path(dataset[key]).name for key in ("path", "test") if key in dataset}
        dataset["labels"] = [Path(n).name if n.lower().endswith(".xml") else n for n in dataset["labels"]]
        if names_environment(dataset.get("name")):
            dataset["name"] = Path(dataset["name"]).name
    return {
        "identity": plan.identity,
        "config": config,
        "versions": library_versions(),
        "checksums": plan.checksums,
        "failures": failures,
        "layout": layout.model_dump(exclude_defaults=True),
    }


def write_results(
    folder: Path, files: Mapping[str, bytes], manifest: Mapping[str, Any], notify: Callable[[str], None]
) -> None:
    """Write the files, and remove any that an earlier run wrote, this run lacks, and no one has edited.

    If that changes any file, all are kept together first, so that `otree report` can open them.
    """
    checksums = {name: checksum(content) for name, content in files.items() if name != _TIMINGS}
    complete = {"format_version": FORMAT_VERSION, **manifest, "files": checksums}
    # The manifest goes first, so that a crash leaves an owner.
    new = {MANIFEST: (json.dumps(complete, indent=2, default=str) + "\n").encode(), **files}
    old = {name: (folder / name).read_bytes() for name in {*RESULT_FILES, *new} if (folder / name).is_file()}
    old_checksums = read_manifest(folder).get("files", {})
    stale = [name for name in old.keys() - new.keys() if old_checksums.get(name) == checksum(old[name])]
    replaced = [name for name in new if old.get(name)]
    if stale or any(_is_changed(name, old[name], new[name]) for name in replaced):
        notify(f"The earlier files of {folder} are kept in {keep_earlier(folder, replaced + stale)}")
    for name, content in new.items():
        Output(folder / name, _kind_of_result(name)).write(content)
    for name in stale:
        (folder / name).unlink()


def _kind_of_result(name: str) -> FileKind:
    """A CSV file counts as text, so that running again mends a damaged one."""
    return FileKind.IMAGE if name.endswith((".png", ".pdf")) else FileKind.TEXT


def _is_changed(name: str, old: bytes, new: bytes) -> bool:
    """Whether the content differs, other than in measured times, which no two runs share."""
    if name == _TIMINGS:
        return _NUMBER.sub(b"", old) != _NUMBER.sub(b"", new)
    return old != new


def _is_same_config_edited(manifest: Mapping[str, Any], plan: Plan) -> bool:
    """Whether the stored config has the plan's name and kind, and shares an algorithm and a data set.

    The name that `otree compare` makes up changes with its options, so any two such names match.
    """
    new = plan.config
    try:
        old = manifest["config"]
        names = {entry["name"] for entry in old["algorithms"] or old["estimators"]}
        return bool(
            (old["name"] == new.name or all(name.startswith("compare-") for name in (old["name"], new.name)))
            and old["kind"] == new.kind
            and names & {spec.name for spec in plan.kind.algorithm_specs(new)}
            and (not plan.checksums or plan.checksums.keys() & manifest["checksums"])
        )
    except (LookupError, TypeError, AttributeError):  # No manifest of a run, or a damaged one.
        return False
