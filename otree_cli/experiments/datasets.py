"""A config's entry for a data set: its name, the sets that a folder stands for, and its source."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from otree_cli.core.errors import InputError, Listener
from otree_cli.experiments.config import Config, DatasetSpec, names_environment
from otree_cli.experiments.own_parts import OwnEnvironment
from otree_cli.experiments.variants import Variant, located, short_name, try_out
from otree_cli.io.labelled import sets_in
from otree_cli.simulation.catalogue import GENERATED
from otree_cli.simulation.dataset import Dataset, Reading
from otree_cli.simulation.sources import Source, display_name, is_named, load_source

_OWN_ROWS = 10_000


def dataset_entry(name: str) -> dict[str, Any]:
    """For a name or a path on the command line."""
    path = Path(name).expanduser().absolute()
    if names_environment(name) and not path.exists():
        file, _, attribute = name.rpartition(":")
        return {"name": f"{Path(file).absolute()}:{attribute}" if file.endswith(".py") else name}
    return {"name": name} if is_named(name) else {"path": str(path)}


def dataset_id(spec: DatasetSpec) -> str:
    if spec.is_own:
        return spec.id or short_name(spec.name or "")
    return spec.id or (spec.name if spec.path and spec.name else display_name(spec.path or spec.name or ""))


def expanded(spec: DatasetSpec, folder: Path) -> Iterator[DatasetSpec]:
    """A folder gives an entry for each set in it, with the same keys."""
    where = spec.path or spec.name
    if where is None:
        raise InputError("a data set needs a name or a path.")
    path = (folder / Path(where).expanduser()).absolute()
    sets = sets_in(path) if (spec.path or not is_named(where)) and path.is_dir() else {}
    if not sets:
        yield spec
    elif spec.test:
        raise InputError(
            f"{where} is a folder, which takes no test. Call its files NAME-train and NAME-test."
        )
    prefix = spec.id or (spec.name if spec.path else None)
    for name, (first, *test) in sets.items():
        files = {"path": str(first), "test": str(test[0]) if test else None}
        yield spec.model_copy(update={"name": f"{prefix}-{name}" if prefix else name, "id": None, **files})


def open_dataset(spec: DatasetSpec, config: Config, folder: Path, listener: Listener) -> Source:
    where = spec.path or spec.name or ""
    rows = spec.rows
    if config.horizon and (spec.is_own or (not spec.path and where in GENERATED)):
        if rows not in (None, config.horizon):
            listener.notice(f"{dataset_id(spec)} makes as many rounds as the horizon, whatever its rows.")
        rows = config.horizon
    if spec.is_own:
        part = located(Variant(dataset_id(spec), where, spec.settings), folder)
        try_out(part, lambda own: own.make(0, 0), ["sample"])
        environment = OwnEnvironment(where, rows or _OWN_ROWS, part)
        environment.check_repeatable()
        return environment
    if spec.settings:
        raise InputError("settings are for an environment of your own.")
    labels = [str(folder / Path(n).expanduser()) if n.lower().endswith(".xml") else n for n in spec.labels]
    test = folder / Path(spec.test).expanduser() if spec.test else None
    stated = spec.model_dump(include={"label", "costs", "drop", "text", "decimal", "encoding", "sheet"})
    is_file = bool(spec.path) or not is_named(where)
    place = folder / Path(where).expanduser() if is_file else where
    source = load_source(
        place, Reading(labels=labels, test=test, **stated), rows=rows, online=config.kind == "online"
    )
    if isinstance(source, Dataset) and is_file:
        listener.notice(f"{dataset_id(spec)}: {'; '.join(source.notices() + source.encoding_notices())}.")
    return source
