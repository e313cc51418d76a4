"""The config that `otree compare` builds from its options."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from otree_cli.algorithms.registry import ALGORITHMS, setting_names
from otree_cli.core.errors import InputError
from otree_cli.core.listener import Listener
from otree_cli.experiments.kinds.base import Plan
from otree_cli.experiments.plan import dataset_entry, digest, make_plan
from otree_cli.experiments.yaml_file import Document
from otree_cli.simulation.catalogue import BUNDLED


def plan_comparison(
    algorithms: list[str],
    learner: str | None,
    datasets: list[str] | None,
    reading: Mapping[str, Any],
    general: Mapping[str, Any],
    listener: Listener,
) -> Plan:
    """`reading` has keys of a data set's entry, and `general` top-level ones. None is the default."""
    entries = [dataset_entry(name) for name in (BUNDLED if datasets is None else datasets)]
    reading = {key: value for key, value in reading.items() if value is not None}
    files = [entry for entry in entries if "path" in entry or ":" in entry["name"]]
    if reading and not files:
        raise InputError(f"--{next(iter(reading))} is for a file of your own. Give one with --datasets.")
    for entry in files:
        entry.update(reading)
    takers = [
        n
        for n in algorithms
        if learner and n in ALGORITHMS and "learner" in (setting_names(ALGORITHMS[n].load()) or ())
    ]
    content = {
        "datasets": entries,
        "algorithms": [
            {"name": name} | ({"learner": learner} if name in takers else {}) for name in algorithms
        ],
        **{key: value for key, value in general.items() if value is not None},
    }
    identity = digest(content)
    words = re.sub(r"[^A-Za-z0-9]+", "-", "-".join(algorithms))[:60].strip("-")
    plan = make_plan(
        Document(content | {"name": f"compare-{words}-{identity[:8]}"}), identity, Path(), listener
    )
    if learner and not takers:
        raise InputError("None of these algorithms takes a base learner, so --learner would change nothing.")
    return plan
