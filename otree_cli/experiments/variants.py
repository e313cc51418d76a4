"""The algorithms of a config: sweeps spelled out, and a researcher's own classes found."""

import hashlib
import inspect
import itertools
import pkgutil
import re
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from otree_cli.algorithms.registry import ALGORITHMS, find_algorithm, make_algorithm, merge_settings
from otree_cli.core.errors import InputError
from otree_cli.core.limits import check_limit
from otree_cli.experiments.config import AlgorithmSpec
from otree_cli.experiments.own_code import fingerprint
from otree_cli.io.archives import check_file
from otree_cli.reports.results import SweepPoint

_METHODS = {"offline": ("fit", "predict"), "online": ("start", "play", "learn")}


@dataclass(frozen=True)
class Variant:
    """One algorithm at one setting. A class from a file carries its `code` to the workers."""

    id: str
    name: str
    settings: dict[str, Any]
    sweep: SweepPoint | None = None
    code: bytes | None = field(default=None, repr=False)
    folder: str = field(default="", repr=False)
    """Where the config is, so that modules beside it can be imported."""
    fingerprint: str = ""
    """Of the code that it runs from outside this package, if any."""

    def policy_class(self) -> Any:
        if self.folder and self.folder not in sys.path:
            sys.path.append(self.folder)
        if self.name in ALGORITHMS:
            return ALGORITHMS[self.name].load()
        if self.code is None:
            return pkgutil.resolve_name(self.name)
        file, _, attribute = self.name.rpartition(":")
        name = f"otree_user_{hashlib.sha256(self.code).hexdigest()[:16]}"
        if not hasattr(sys.modules.get(name), attribute):
            module = sys.modules[name] = types.ModuleType(name)
            module.__file__ = str(Path(self.folder, file))
            exec(compile(self.code, module.__file__, "exec", dont_inherit=True), vars(module))
        return getattr(sys.modules[name], attribute)

    def make(self, seed: int, action_count: int = 2) -> Any:
        """A class whose constructor takes `n_actions` is told that, unless the config sets it."""
        kind = self.policy_class()
        return make_algorithm(kind, told(kind, action_count) | self.settings, seed)


def told(function: Callable[..., object], action_count: int) -> dict[str, int]:
    """The keyword that gives the number of actions to a function that asks for it."""
    try:
        return {"n_actions": action_count} if "n_actions" in inspect.signature(function).parameters else {}
    except ValueError:  # A compiled function may have no signature to read.
        return {}


def spell_out(spec: AlgorithmSpec) -> Iterator[Variant]:
    """An entry's variants, one for each setting of a sweep. It loads no code."""
    group = spec.id or spec.name.rpartition(":")[2].rpartition(".")[2]
    if twice := spec.sweep.keys() & spec.settings.keys():
        raise InputError(f"{min(twice)!r} is both set and swept.")
    for count, values in enumerate(itertools.product(*spec.sweep.values()), 1):
        check_limit("sweep", count, 1000, "settings")
        point = dict(zip(spec.sweep, values, strict=True))
        label = f"[{' '.join(f'{key}={_spell(value)}' for key, value in point.items())}]" if point else ""
        sweep = SweepPoint(group, point) if point else None
        yield Variant(group + label, spec.name, merge_settings(spec.settings, point), sweep)


def variants_of(spec: AlgorithmSpec, ability: str, folder: Path) -> Iterator[Variant]:
    """Each is made once, so that a wrong name or setting shows before any work starts."""
    file = spec.name.rpartition(":")[0]
    code = None
    modules = []
    if file.endswith(".py"):
        check_file(folder / file)
        code = (folder / file).read_bytes()
    elif file or "." in spec.name:
        modules.append(spec.name)
    else:
        find_algorithm(spec.name, ability)
    for variant in spell_out(spec):
        variant = replace(variant, code=code, folder=str(folder.resolve()))
        _try_out(variant, ability)
        outside = [*modules, *_dotted_names(variant.settings)]
        yield replace(variant, fingerprint=fingerprint(outside, code or b"")) if outside or code else variant


def _dotted_names(value: object) -> Iterator[str]:
    """Settings that may name code, as a learner's does."""
    if isinstance(value, str) and re.fullmatch(r"\w+([.:]\w+)+", value):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _dotted_names(inner)


def _spell(value: Any) -> str:
    return " ".join(map(_spell, value.values())) if isinstance(value, dict) else str(value)


def _try_out(variant: Variant, ability: str) -> None:
    try:
        policy = variant.make(0)
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # The user's own code may raise anything.
        raise InputError(f"Cannot make {variant.name}: {type(error).__name__}: {error}") from error
    if variant.name not in ALGORITHMS and (
        missing := [method for method in _METHODS[ability] if not hasattr(policy, method)]
    ):
        raise InputError(
            f"{variant.name} has no method {missing[0]!r}. It needs {', '.join(_METHODS[ability])}."
        )
