"""Check a whole config, load its data, and lay out its cells, all before any work starts."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from otree_cli.core.errors import InputError
from otree_cli.core.limits import check_limit
from otree_cli.core.listener import Listener
from otree_cli.experiments.cells import SIMULATORS, simulator
from otree_cli.experiments.config import Config, DatasetSpec, parse_config
from otree_cli.experiments.kinds import KINDS
from otree_cli.experiments.kinds.base import Plan
from otree_cli.experiments.packaged import find_config
from otree_cli.experiments.yaml_file import Document, Location, read_yaml
from otree_cli.features.selection import Selection
from otree_cli.simulation.changing_catalogue import KIND
from otree_cli.simulation.dataset import Dataset
from otree_cli.simulation.sources import display_name, is_named, load_source


def plan_file(
    path: Path, listener: Listener, *, datasets: list[str] | None = None, **flags: int | None
) -> Plan:
    """`datasets` and the other flags that are not None override the file."""
    path = find_config(path)
    document = read_yaml(path)
    if isinstance(document.content, dict):
        document.content.setdefault("name", path.stem)
    identity = digest(document.content)
    if isinstance(document.content, dict):
        changes: dict[str, Any] = {key: value for key, value in flags.items() if value is not None}
        if datasets is not None:
            changes |= _replace_datasets(document, datasets, path.parent)
        lines = {place: line for place, line in document.lines.items() if place[0] not in changes}
        document = Document(document.content | changes, document.source, lines)
    return make_plan(document, identity, path.parent, listener)


def make_plan(document: Document, identity: str, folder: Path, listener: Listener) -> Plan:
    config = _settled(document)
    kind = KINDS[config.kind]
    plan = Plan(config, kind, identity)
    for number, spec in enumerate(kind.contestants(config)):
        with _at(document, (kind.contestants_key, number), spec.settings):
            for variant in kind.variants(spec, folder):
                others = {other.id for other in plan.variants}
                groups = {other.sweep.group for other in plan.variants if other.sweep}
                if variant.id in others | groups or (variant.sweep and variant.sweep.group in others):
                    raise InputError(f"two algorithms are called {variant.id!r}. Give one an id.")
                plan.variants.append(variant)
    for key in SIMULATORS:
        with _at(document, (key,), {}):
            simulator(key, getattr(config, key))
    size = len(plan.variants) * config.repeats * max(len(config.datasets), len(config.actions))
    check_limit(config.name, size * max(1, len(config.log_sizes)), 1_000_000, "cells")
    for number, dataset in enumerate(config.datasets):
        with _at(document, ("datasets", number), {}):
            _add_dataset(plan, dataset, folder, listener)
    plan.tasks += kind.other_cells(plan)
    return plan


def _settled(document: Document) -> Config:
    config = parse_config(document)
    return KINDS[config.kind].settle(config, document)


def digest(content: Any) -> str:
    def ordered(value: Any) -> Any:
        if isinstance(value, dict):
            return sorted((str(key), ordered(inner)) for key, inner in value.items())
        return [ordered(inner) for inner in value] if isinstance(value, list) else value

    return hashlib.sha256(json.dumps(ordered(content), default=str).encode()).hexdigest()


@contextlib.contextmanager
def _at(document: Document, location: Location, settings: Mapping[str, Any]) -> Iterator[None]:
    """Give an error the line of this entry, or of the one of its settings that the message names."""
    try:
        yield
    except InputError as error:
        named = [key for key in settings if key in str(error).partition(". ")[0]]
        raise document.error((*location, *named[:1]), str(error)) from error


def _replace_datasets(document: Document, names: list[str], folder: Path) -> dict[str, Any]:
    """A name or path picks the config's own entry, if it has one. A path is relative to where the user is."""
    try:
        config = _settled(document)
    except InputError:  # The flag may supply what is missing. Any other fault shows again later.
        config = None
    own = (
        {_dataset_id(spec): spec.model_dump(exclude_none=True) for spec in config.datasets} if config else {}
    )
    files = {
        (folder / path).resolve(): entry
        for entry in own.values()
        if not is_named(path := entry.get("path") or entry.get("name", ""))
    }
    entries = [own.get(name) or files.get(Path(name).resolve()) or dataset_entry(name) for name in names]
    stands_in = config and config.stand_in and not own.keys() >= set(names)
    changes: dict[str, Any] = {"datasets": entries}
    if config and config.report.datasets:  # The flag chooses anew.
        changes["report"] = config.report.model_dump(exclude={"datasets"})
    return changes | (config.stand_in.model_dump() if config and config.stand_in and stands_in else {})


def dataset_entry(name: str) -> dict[str, Any]:
    return {"name": name} if is_named(name) else {"path": str(Path(name).expanduser().absolute())}


def _dataset_id(spec: DatasetSpec) -> str:
    return spec.id or (spec.name if spec.path and spec.name else display_name(spec.path or spec.name or ""))


def _add_dataset(plan: Plan, spec: DatasetSpec, folder: Path, listener: Listener) -> None:
    name = _dataset_id(spec)
    where = spec.path or spec.name
    if where is None:
        raise InputError("a data set needs a name or a path.")
    if name in plan.sources:
        raise InputError(f"two data sets are called {name!r}. Rename one, or give it an id in a config.")
    source = load_source(
        where if not spec.path and is_named(where) else folder / Path(where).expanduser(),
        label=spec.label,
        selection=Selection(drop=spec.drop, text=spec.text),
        decimal=spec.decimal,
        encoding=spec.encoding,
        sheet=spec.sheet,
        rows=spec.rows,
        online=plan.kind.online,
    )
    if isinstance(source, Dataset) and (spec.path or not is_named(where)):
        listener.notice(f"{name}: {'; '.join(source.notices() + source.encoding_notices())}.")
    plan.kind.check_source(source, where)
    with_features = where == KIND
    if unfit := [v.id for v in plan.variants if v.name != "auto" and (v.name == "bilinear") != with_features]:
        raise InputError(
            f"{unfit[0]} cannot use the features of {name}'s actions. Choose bilinear or auto."
            if with_features
            else f"bilinear needs actions with features, and {name} has none."
        )
    plan.sources[name] = source
    plan.checksums[name] = source.checksum()
    plan.tasks += plan.kind.dataset_cells(plan, name, spec, listener)
