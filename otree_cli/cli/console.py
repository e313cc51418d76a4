"""Printing, progress bars, and the exit codes that all commands share."""

import contextlib
import csv
import functools
import inspect
import itertools
import os
import signal
import sys
import textwrap
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import typer

from otree_cli.core.errors import Failure, InputError, Listener, listing, printable

if TYPE_CHECKING:
    from otree_cli.reports.text_table import TextTable

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130
_PROGRESS_DELAY_SECONDS = 2
_LEAST_DELAY_SECONDS = 0.2
_LOOKS_A_MINUTE = 12
_COMPILING = " (compiling, which only a first use needs)"
_MOST_FAILURES_SHOWN = 20


def say(message: str, *, err: bool = False) -> None:
    """Print a message literally: markup is not read, and control characters have no effect."""
    print(printable(message), file=sys.stderr if err else sys.stdout)


def paragraph(message: str) -> None:
    for line in textwrap.wrap(message, 80, break_on_hyphens=False):
        say(line)


def show_tables(tables: Iterable["TextTable"]) -> None:
    from rich.console import Console

    from otree_cli.reports.text_table import WIDTH, show

    for text_table in tables:
        show(text_table, Console(width=WIDTH, highlight=False))


def option(metavar: str, about: str, default: Any = None, *flags: str, **more: Any) -> Any:
    return typer.Option(default, *flags, metavar=metavar, help=about, **more)


def flag(name: str, about: str) -> Any:
    return typer.Option(False, name, help=about)


DEBUG = flag("--debug", "Show a traceback on errors.")


def split(names: str | None) -> list[str] | None:
    """Parse a comma-separated option. A name with a comma in it goes in double quotes."""
    return None if names is None else [name.strip() for name in next(csv.reader([names]), []) if name.strip()]


class Terminal(Listener):
    """Prints notices to stderr, and after two seconds progress too: as a bar, or in a file as lines."""

    started: ClassVar[float | None] = None
    """When the program started, by `time.monotonic`. A user has been waiting since then."""

    def __init__(self, compiling_helper: str | None = None) -> None:
        """`compiling_helper` names a module that compiles some of the command's kernels when it is run."""
        self._helper = compiling_helper
        self._state = ("working", 0, 0, False)
        self._stack = contextlib.ExitStack()
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        from otree_cli.cli.compiling import Compiler

        self._compiler = Compiler(self._helper)
        self._stack.enter_context(self._compiler.watching())
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._watcher.join()
        self._stack.close()

    def notice(self, message: str) -> None:
        say(f"Note: {message}", err=True)

    def progress(self, task: str, done: int, total: int, *, in_bytes: bool = False) -> None:
        self._state = task, done, total, in_bytes

    def _describe(self) -> str:
        task, done, total, in_bytes = self._state
        if total:
            task += f", {done / total:.0%}" if in_bytes else f", {done:,} of {total:,}"
        return printable(task) + _COMPILING * self._compiler.is_busy

    def _write_lines(self) -> None:
        """A line for each new stage, and for a long one a line a minute."""
        stage = None
        for look in itertools.count():
            if stage != (stage := (self._state[0], self._compiler.is_busy)) or not look % _LOOKS_A_MINUTE:
                say(f"Busy: {self._describe()}", err=True)
            if self._done.wait(60 / _LOOKS_A_MINUTE):
                return

    def _watch(self) -> None:
        waited = 0 if self.started is None else time.monotonic() - self.started
        if self._done.wait(max(_PROGRESS_DELAY_SECONDS - waited, _LEAST_DELAY_SECONDS)):
            return
        if not sys.stderr.isatty():
            self._write_lines()
            return
        from rich import console, progress

        text = progress.TextColumn("{task.description}", markup=False)
        columns = (text, progress.BarColumn(), progress.TimeElapsedColumn())
        stderr = console.Console(stderr=True)
        with progress.Progress(*columns, console=stderr, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(self._describe(), total=None)
            while not self._done.wait(0.1):
                _, done, total, _ = self._state
                end = total + 1e-9 if total else None
                bar.update(task, description=self._describe(), completed=done, total=end)


class Failures(Exception):
    """Raised at the end of a command when part of its work failed and the rest was done."""

    def __init__(self, failures: Iterable[Failure]) -> None:
        self._by_cause: dict[str, list[Failure]] = {}
        for failure in failures:
            self._by_cause.setdefault(failure.cause, []).append(failure)

    def show(self, debug: bool) -> None:
        causes = list(self._by_cause.values())
        for first, *repeats in causes[:_MOST_FAILURES_SHOWN]:
            for line in first.traceback.splitlines() if debug else ():
                say(line, err=True)
            say(f"Failed: {first}", err=True)
            if repeats:
                say(f"  Likewise {listing((failure.place for failure in repeats), 2)}.", err=True)
        if unshown := sum(map(len, causes[_MOST_FAILURES_SHOWN:])):
            say(f"Failed: {unshown:,} more.", err=True)
        if not debug and any(first.traceback for first, *_ in causes):
            say("--debug shows where.", err=True)


def with_error_handling(command: Callable[..., None]) -> Callable[..., None]:
    """Add --debug to a command. Without that flag, an exception becomes a message and an exit code."""

    @functools.wraps(command)
    def run(context: typer.Context, debug: bool, **arguments: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as on Ctrl-C.
        try:
            command(**arguments)
            sys.stdout.flush()
        except Failures as failures:
            failures.show(debug or context.obj)
            raise typer.Exit(FAILED) from None
        except BrokenPipeError:  # The reader of our output, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (Exception, KeyboardInterrupt) as error:
            if debug or context.obj:
                raise
            message, code = _message_and_exit_code(error, context)
            say(message, err=True)
            raise typer.Exit(code) from None

    def shared(context: typer.Context, debug: bool = DEBUG) -> None: ...

    return with_parameters(run, command, shared)


def with_parameters(run: Callable[..., None], *functions: Callable[..., Any]) -> Callable[..., None]:
    """Have Typer give `run` the parameters of all these functions, except `options`."""
    declared = (p for function in functions for p in inspect.signature(function).parameters.values())
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in declared if p.name != "options"]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _memory_remedy(context: typer.Context) -> str:
    from otree_cli.io.memory import memory_remedy

    given = context.params
    could_stream = given.get("algo") != "shortlist" and not (
        given.get("action_features") or given.get("start")
    )
    return memory_remedy(
        fitting=context.info_name == "fit" and could_stream,
        estimates_propensities=given.get("propensity") == "estimate",
        per_unit=given.get("per_unit") not in (None, "none"),
        counts=bool(given.get("weight")),
    )


def _message_and_exit_code(error: BaseException, context: typer.Context) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt) or isinstance(error.__cause__, KeyboardInterrupt):
        return "Interrupted.", INTERRUPTED  # numba wraps an interrupt that comes while it runs.
    if isinstance(error, InputError):
        return f"Error: {error}", BAD_INPUT
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, OSError) and any("numba" in frame.filename for frame in frames):
        usual = os.environ.get("NUMBA_CACHE_DIR", f"{Path(__file__).parents[1]}/*/__pycache__")
        folder = Path(error.filename).parent if error.filename else usual
        remedy = "Set NUMBA_CACHE_DIR to another folder."
        return f"Error: cannot use the compiler's cache in {folder}: {error.strerror}. {remedy}", BAD_INPUT
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return f"Error: {place}{error.strerror or error}.", BAD_INPUT
    if isinstance(error, MemoryError):
        return f"Error: out of memory. {_memory_remedy(context)}", FAILED
    return f"Error: {type(error).__name__}: {error}. This is a fault in otree; --debug shows where.", FAILED
