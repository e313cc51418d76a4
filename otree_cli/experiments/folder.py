"""A results folder: whose it is, and replacing its files without touching anyone else's."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from otree_cli.core.errors import InputError
from otree_cli.experiments.journal import library_versions
from otree_cli.experiments.plan import Plan
from otree_cli.io.files import write_bytes

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
RESULT_FILES = (
    *(MANIFEST, "runs.csv", "summary.csv", "curves.csv", "timings.csv", "table.md", "table.tex"),
    *("errors.png", "curves.png", "learning-curve.png", "sweep.png", "bounds.png"),
)


def read_manifest(folder: Path) -> dict[str, Any]:
    """Empty if there is none that this program wrote."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return {}
    return manifest if isinstance(manifest, dict) and {"identity", "files"} <= manifest.keys() else {}


def check_owner(folder: Path, plan: Plan) -> None:
    manifest = read_manifest(folder)
    if manifest.get("identity") != plan.identity and any((folder / name).exists() for name in RESULT_FILES):
        whose = (
            "the results of another config, or of this one before it was edited"
            if manifest
            else "files of the same names"
        )
        raise InputError(f"{folder} holds {whose}. Choose another --out, or replace them with --force.")


def manifest_of(plan: Plan, files: Mapping[str, bytes], failures: list[str]) -> bytes:
    config = plan.config.model_dump(exclude_none=True)
    for dataset in config["datasets"]:
        if "path" in dataset:  # The checksum identifies the data, and where a user keeps it is private.
            dataset["path"] = Path(dataset["path"]).name
    manifest = {
        "format_version": FORMAT_VERSION,
        "identity": plan.identity,
        "config": config,
        "versions": library_versions(),
        "checksums": plan.checksums,
        "failures": failures,
        "files": {name: _checksum(content) for name, content in files.items() if name != "timings.csv"},
    }
    return (json.dumps(manifest, indent=2, default=str) + "\n").encode()


def write_results(folder: Path, files: Mapping[str, bytes]) -> None:
    """An earlier run's file that has no successor is removed, if it is still as that run wrote it."""
    earlier = read_manifest(folder).get("files", {})
    for name in sorted(files, key=lambda name: name != MANIFEST):  # First, so that a crash leaves an owner.
        write_bytes(folder / name, files[name])
    for name in set(RESULT_FILES) - files.keys():
        if (folder / name).is_file() and earlier.get(name) == _checksum((folder / name).read_bytes()):
            (folder / name).unlink()


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
