"""A kind of experiment owns its settings, its cells, its summary and its stored form."""

import contextlib
import csv
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from otree_cli.core.errors import InputError, Listener
from otree_cli.experiments.config import SIMULATORS, AlgorithmSpec, Config, DatasetSpec, Layout
from otree_cli.experiments.results import AlgorithmLayout, Curves, DatasetLayout, Results, Run
from otree_cli.experiments.variants import Variant, spell_out, variants_of
from otree_cli.experiments.yaml_file import Document
from otree_cli.io.spelling import unescape_formula
from otree_cli.simulation.sources import Source

Outcome = dict[str, Any]
"""What a cell measured, as JSON."""
Row = Mapping[str, str]
Done = list[tuple[Any, Outcome]]
"""The cells that did not fail, each with its outcome."""
T = TypeVar("T")
_COMMON_KEYS = ("name", "kind", "note", "seed", "repeats", "report")
_latest: dict[object, Any] = {}


class Task(Protocol):
    """What a scheduler runs. `str` names it, and `repr` holds every setting that can change its outcome."""

    @property
    def dataset(self) -> str: ...

    def run(self, source: Any) -> Outcome: ...


@dataclass
class Plan:
    """`identity` tells one config from another, whatever flags it is run with."""

    config: Config
    kind: "Kind"
    identity: str
    variants: list[Variant] = field(default_factory=list)
    sources: dict[str, Source] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)
    tasks: list[Task] = field(default_factory=list)

    def test_rows(self, dataset: str) -> int:
        rows = len(self.sources[dataset])
        return min(max(1, round(rows * self.config.test_fraction)), rows - 1)


class Kind(ABC):
    needs: tuple[str, ...] = ("algorithms", "datasets")
    uses: tuple[str, ...] = ()
    """A config's optional keys, beside those of every kind."""
    dataset_uses: tuple[str, ...] = ()
    """Which of logging, rewards, target and draws a data set's entry may have."""
    contestants_key = "algorithms"
    test_fraction = 1 / 3
    online = False
    """Whether its data is read as a stream of rounds."""
    overlapping = False
    """Whether its repeats share test rows."""
    results_class: type[Results[Any]]
    drift_files: tuple[str, ...] = ("summary.csv", "runs.csv", "table.md")

    def settle(self, config: Config, document: Document) -> Config:
        """Refuse keys that it does not use or lacks, and fill in its own defaults."""
        meaningless = f"has no meaning in an experiment of kind {config.kind}."
        for key in sorted(config.model_fields_set - {*_COMMON_KEYS, *self.needs, *self.uses}):
            if getattr(config, key) != Config.model_fields[key].default:
                raise document.error((key,), f"{key} {meaningless}")
        for number, dataset in enumerate(config.datasets):
            for key in ("logging", "rewards", "target", "draws"):
                if key not in self.dataset_uses and getattr(dataset, key):
                    raise document.error(("datasets", number, key), f"{key} {meaningless}")
        for key in self.needs:
            if not getattr(config, key):
                raise document.error((key,), f"the key {key!r} is missing or empty.")
        if "test_fraction" in config.model_fields_set:
            return config
        return config.model_copy(update={"test_fraction": self.test_fraction})

    def contestants(self, config: Config) -> list[AlgorithmSpec]:
        return config.algorithms

    def variants(self, spec: AlgorithmSpec, folder: Path) -> Iterator[Variant]:
        """Each setting of a contestant, checked."""
        return variants_of(spec, "online" if self.online else "offline", folder)

    def dataset_cells(self, plan: Plan, name: str, spec: DatasetSpec, listener: Listener) -> Iterable[Task]:
        return ()

    def other_cells(self, plan: Plan) -> Iterable[Task]:
        """Those that need no data set."""
        return ()

    def turn(self, cell: Any) -> tuple[object, ...]:
        """Cells are started in this order, and then in the plan's."""
        return ()

    def method(self, config: Config) -> str:
        """A sentence on how the figures are measured."""
        return ""

    def layout(self, config: Config, checksums: Mapping[str, str]) -> Layout:
        """As far as a config tells. `checksums` names its data sets, in order."""
        shared = config.model_dump(include={"name", "kind", "note", "report"})
        layout = Layout(**shared, method=self.method(config), algorithms={}, datasets={})
        for contestant in self.contestants(config):
            for own in spell_out(contestant):
                text = json.dumps(own.settings, default=str)
                entry = AlgorithmLayout(name=own.name, settings=text, group=own.group, swept=own.swept)
                layout.algorithms[own.id] = entry
        test_fraction = round(config.test_fraction, 4)
        for (name, checksum), spec in zip(checksums.items(), config.datasets, strict=True):
            protocol = {"data": checksum, "seed": config.seed, "test_fraction": test_fraction}
            protocol |= {key: config.simulator(key, spec) for key in SIMULATORS}
            layout.datasets[name] = DatasetLayout(protocol={key: str(part) for key, part in protocol.items()})
        return layout

    @abstractmethod
    def runs(self, plan: Plan, done: Done, layout: Layout) -> Iterator[Run]:
        """Turn outcomes into runs, and note in the layout what they tell of each data set."""

    def faults(self, done: Done) -> Iterable[str]:
        """What is wrong with cells that did give an outcome."""
        return ()

    def results(self, layout: Layout, runs: list[Any], curves: Curves) -> Results[Any]:
        names = list(layout.algorithms)
        return self.results_class(layout.name, layout.method, layout.note, names, layout.datasets, runs)

    @abstractmethod
    def read_run(self, row: Row, layout: Layout) -> Run:
        """One row of runs.csv."""

    def read_runs(self, folder: Path, layout: Layout) -> list[Any]:
        def listed(row: Row) -> Run:
            name = row[self.results_class.contestant]
            needs_data = "datasets" in self.needs
            if name not in layout.algorithms or (needs_data and row["dataset"] not in layout.datasets):
                raise ValueError(f"manifest.json does not list one of its runs of {name!r}")
            return self.read_run(row, layout)

        return read_rows(folder / "runs.csv", listed)

    def read_curves(self, folder: Path) -> Curves:
        return {}

    def reconcile(self, runs: list[Any]) -> list[Any]:
        """Make runs that were merged from several folders agree with each other."""
        return runs


def latest(key: object, make: Callable[[], T]) -> T:
    """Cells that share a split run one after another, so the latest one is kept."""
    if key not in _latest:
        _latest.clear()
        _latest[key] = make()
    return cast(T, _latest[key])


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame this stored file for whatever cannot be parsed."""
    try:
        yield
    except (LookupError, TypeError, ValueError, csv.Error) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).splitlines()[0]
        raise InputError(f"{path} is damaged: {cause}. Run its experiment again.") from error


def read_rows(path: Path, parse: Callable[[Row], T]) -> list[T]:
    parsed = []
    with reading(path):
        for row in csv.DictReader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")):
            if None in row or None in row.values():
                raise ValueError("a row has more or fewer cells than the header")
            parsed.append(parse({column: unescape_formula(cell) for column, cell in row.items()}))
    return parsed
