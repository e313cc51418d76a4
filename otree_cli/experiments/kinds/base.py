"""A kind of experiment owns its settings, its cells, its summary and its stored form."""

import contextlib
import csv
import io
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from otree_cli.core.errors import Failure, InputError, Listener
from otree_cli.core.seeds import Random
from otree_cli.experiments.conditions import Condition
from otree_cli.experiments.config import SIMULATORS, AlgorithmSpec, Config, Layout
from otree_cli.experiments.results import AlgorithmLayout, Curves, DatasetLayout, Results, Run
from otree_cli.experiments.variants import Variant, algorithms_of, short_name, spell_out
from otree_cli.experiments.yaml_file import Document
from otree_cli.io.spelling import unescape_formula
from otree_cli.simulation.dataset import Dataset
from otree_cli.simulation.environments import Environment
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


@dataclass(frozen=True)
class HeldOut:
    rows: int
    fixed: bool
    """Whether they are those of a test file."""

    def split(self, source: Source, random: Random) -> tuple[Environment, Environment]:
        return source.environment(random).split(self.rows, random, fixed=self.fixed)


@dataclass
class Plan:
    """`identity` tells one config from another, whatever flags it is run with."""

    config: Config
    kind: "Kind"
    identity: str
    variants: list[Variant] = field(default_factory=list)
    sources: dict[str, Source] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)
    conditions: list[Condition] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)

    def held_out(self, dataset: str) -> HeldOut:
        source = self.sources[dataset]
        if isinstance(source, Dataset) and source.test_rows:
            return HeldOut(source.test_rows, fixed=True)
        return HeldOut(
            min(max(1, round(len(source) * self.config.test_fraction)), len(source) - 1), fixed=False
        )

    def overlap(self, dataset: str) -> float:
        """Test rows over training rows, where the splits deal out the same rows anew."""
        source = self.sources[dataset]
        held_out = self.held_out(dataset)
        is_dealt = self.kind.overlapping and isinstance(source, Dataset) and not held_out.fixed
        return held_out.rows / (len(source) - held_out.rows) if is_dealt else 0.0

    @property
    def runs_outside_code(self) -> bool:
        return any(v.fingerprint for v in self.variants) or any(own.parts for own in self.conditions)


class Kind(ABC):
    needs: tuple[str, ...] = ("algorithms", "datasets")
    uses: tuple[str, ...] = ()
    """A config's optional keys, beside those of every kind."""
    dataset_uses: tuple[str, ...] = ()
    """Which of the simulators and draws a data set's entry may have."""
    contestants_key = "algorithms"
    test_fraction = 1 / 3
    tunes = False
    online = False
    """Whether its data is read as a stream of rounds."""
    overlapping = False
    """Whether its repeats share test rows."""
    results_class: type[Results[Any]]
    drift_files: tuple[str, ...] = ("summary.csv", "runs.csv", "table.md")

    def settle(self, config: Config, document: Document, listener: Listener) -> Config:
        """Refuse keys that it does not use or lacks, and fill in its own defaults."""
        meaningless = f"has no meaning in an experiment of kind {config.kind}."
        for key in sorted(config.model_fields_set - {*_COMMON_KEYS, *self.needs, *self.uses}):
            if getattr(config, key) != Config.model_fields[key].default:
                raise document.error((key,), f"{key} {meaningless}")
        for number, dataset in enumerate(config.datasets):
            for key in (*SIMULATORS, "draws"):
                if key not in self.dataset_uses and getattr(dataset, key):
                    raise document.error(("datasets", number, key), f"{key} {meaningless}")
        for number, spec in enumerate(self.contestants(config)):
            if spec.tune and not self.tunes:
                message = f"tune chooses on a log, and {meaningless} Use sweep."
                raise document.error((self.contestants_key, number, "tune"), message)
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
        return algorithms_of(spec, "online" if self.online else "offline", folder)

    def cells(self, plan: Plan, conditions: list[Condition], listener: Listener) -> Iterable[Task]:
        """For the conditions of one data set."""
        return ()

    def other_cells(self, plan: Plan) -> Iterable[Task]:
        """Those that need no data set."""
        return ()

    def turn(self, cell: Any) -> tuple[object, ...]:
        """Cells are started in this order, and then in the plan's."""
        return ()

    def batch(self, cell: Any) -> object:
        """Cells of one batch share costly work, so one worker had best run them all."""
        return id(cell)

    def protocol(self, config: Config, condition: Condition) -> dict[str, object]:
        """All that decides its splits and logs."""
        protocol = {
            "data": condition.checksum,
            "seed": config.seed,
            "test_fraction": round(config.test_fraction, 4),
        }
        return protocol | {key: getattr(condition, key) for key in ("logging", "rewards", "target")}

    def method(self, config: Config) -> str:
        """A sentence on how the figures are measured."""
        return ""

    def layout(self, config: Config, conditions: Iterable[Condition]) -> Layout:
        """As far as is known before any cell has run."""
        shared = config.model_dump(include={"name", "kind", "note", "report"})
        layout = Layout(**shared, method=self.method(config), algorithms={}, datasets={})
        for contestant in self.contestants(config):
            for own in spell_out(contestant):
                text = json.dumps(own.settings | ({"tune": own.tune} if own.tune else {}), default=str)
                entry = AlgorithmLayout(name=own.name, settings=text, group=own.group, swept=own.swept)
                layout.algorithms[own.id] = entry
        for condition in conditions:
            protocol = {key: str(part) for key, part in self.protocol(config, condition).items()}
            group = condition.dataset if condition.swept else ""
            layout.datasets[condition.name] = DatasetLayout(
                protocol=protocol, group=group, swept=condition.swept
            )
        return layout

    @abstractmethod
    def runs(self, plan: Plan, done: Done, layout: Layout) -> Iterator[Run]:
        """Turn outcomes into runs, and note in the layout what they tell of each data set."""

    def faults(self, done: Done) -> Iterable[Failure]:
        """What is wrong with cells that did give an outcome."""
        return ()

    def results(self, layout: Layout, runs: list[Any], curves: Curves) -> Results[Any]:
        names = list(layout.algorithms)
        sweeps = {name: entry for name, entry in layout.algorithms.items() if entry.group}
        about = (layout.name, layout.method, layout.note)
        return self.results_class(*about, names, layout.datasets, runs, sweeps=sweeps)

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


def described(config: Config, key: str) -> str:
    """The name of the logging policy or other simulator, for a caption."""
    choices = [getattr(dataset, key) or getattr(config, key) for dataset in config.datasets]
    names = {"the row's own" if "name" in choice.sweep else short_name(choice.name) for choice in choices}
    return names.pop() if len(names) == 1 else "each set's own"


def held_out_rows(config: Config) -> str:
    share = f"{config.test_fraction:.0%} of the rows"
    fixed = [dataset.test is not None for dataset in config.datasets]
    return "the test file" if all(fixed) else f"the test file or {share}" if any(fixed) else share


def number(cell: str) -> float:
    return float(cell) if cell else math.nan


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
