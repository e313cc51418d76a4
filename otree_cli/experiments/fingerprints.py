"""Detect an edit to a user's code, so that its cells are run again and no others are."""

import ast
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

_LIBRARIES = {Path(sysconfig.get_path(name)) for name in ("purelib", "platlib")}


def fingerprint(modules: Iterable[str], code: bytes = b"") -> tuple[str, str]:
    """Digests of this code, these modules, and all that they import, even inside a function.

    The first digest covers source files, a package counting whole, and is the same on every machine. The
    second covers when each installed package was installed. Installed packages are not searched.
    """
    digest = hashlib.sha256(code)
    installs = hashlib.sha256()
    seen = {"otree_cli", *sys.stdlib_module_names}
    waiting = [*modules, *_imports(code)]
    while waiting:
        name = waiting.pop().replace(":", ".").partition(".")[0]
        if name in seen:
            continue
        seen.add(name)
        for file in _files(name):
            if _is_installed(file):
                installs.update(f"{name} {file.stat().st_mtime_ns}".encode())
            else:
                source = file.read_bytes()
                digest.update(source)
                waiting += _imports(source)
    return digest.hexdigest(), installs.hexdigest()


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
