"""The algorithms of a config: sweeps spelled out, and a researcher's own classes found and fingerprinted."""

import ast
import hashlib
import importlib.util
import inspect
import itertools
import pkgutil
import re
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from otree_cli.algorithms.registry import ALGORITHMS, find_algorithm, make_algorithm, merge_settings
from otree_cli.core.errors import InputError
from otree_cli.core.limits import check_limit
from otree_cli.experiments.config import AlgorithmSpec
from otree_cli.io.archives import check_file

_METHODS = {"offline": ("fit", "predict"), "online": ("start", "play", "learn")}
_LIBRARIES = {Path(sysconfig.get_path(name)) for name in ("purelib", "platlib")}


@dataclass(frozen=True)
class Variant:
    """One algorithm at one setting. A class from a file carries its `code` to the workers."""

    id: str
    name: str
    settings: dict[str, Any]
    group: str = ""
    swept: dict[str, Any] = field(default_factory=dict)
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
    if not spec.sweep:
        yield Variant(group, spec.name, spec.settings)
        return
    for count, values in enumerate(itertools.product(*spec.sweep.values()), 1):
        check_limit("sweep", count, 1000, "settings")
        point = dict(zip(spec.sweep, values, strict=True))
        label = " ".join(f"{key}={_spell(value)}" for key, value in point.items())
        yield Variant(f"{group}[{label}]", spec.name, merge_settings(spec.settings, point), group, point)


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
    elif isinstance(value, dict):
        yield from _dotted_names(list(value.values()))
    elif isinstance(value, list):
        for inner in value:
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
    needed = _METHODS[ability]
    missing = [method for method in needed if not hasattr(policy, method)]
    if missing and variant.name not in ALGORITHMS:
        raise InputError(f"{variant.name} has no method {missing[0]!r}. It needs {', '.join(needed)}.")


def fingerprint(modules: Iterable[str], code: bytes = b"") -> str:
    """A digest of this code, these modules, and all that they import, even inside a function.

    It notices an edit to a researcher's own code, so that its cells are run again and no others are.
    A package counts whole. An installed one counts by when it was installed, and is not searched.
    """
    digest = hashlib.sha256(code)
    seen = {"otree_cli", *sys.stdlib_module_names}
    waiting = [*modules, *_imports(code)]
    while waiting:
        name = waiting.pop().replace(":", ".").partition(".")[0]
        if name in seen:
            continue
        seen.add(name)
        for file in _files(name):
            if _is_installed(file):
                digest.update(f"{name} {file.stat().st_mtime_ns}".encode())
            else:
                source = file.read_bytes()
                digest.update(source)
                waiting += _imports(source)
    return digest.hexdigest()


def _files(name: str) -> list[Path]:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    files = {Path(spec.origin)} if spec.has_location and spec.origin else set()
    if spec.submodule_search_locations:
        for folder in map(Path, spec.submodule_search_locations):
            if not _is_installed(folder):
                files.update(folder.rglob("*.py"))
    return sorted(filter(Path.is_file, files))


def _is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARIES))


def _imports(source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # A compiled module, or a fault that shows when the code is run.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=str(module), level=0):
                yield module
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(module)), *_],
            ):
                yield module
