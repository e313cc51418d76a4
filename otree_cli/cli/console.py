"""Printing, progress bars, and the exit codes that all commands share."""

import csv
import functools
import inspect
import os
import signal
import sys
import textwrap
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Self

import typer

from otree_cli.core.errors import InputError
from otree_cli.core.listener import Listener
from otree_cli.core.printable import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from otree_cli.reports.text_table import TextTable

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def say(message: str, *, err: bool = False) -> None:
    """Print text as text: no markup is read in it, and no control character acts."""
    print(printable(message), file=sys.stderr if err else sys.stdout)


def paragraph(message: str) -> None:
    for line in textwrap.wrap(message, 80, break_on_hyphens=False):
        say(line)


def show_tables(tables: Iterable["TextTable"]) -> None:
    from rich.console import Console

    from otree_cli.reports.text_table import WIDTH, show

    for text_table in tables:
        show(text_table, Console(width=WIDTH, highlight=False))


def split(names: str | None) -> list[str] | None:
    """A list from the command line. A name with a comma in it goes in double quotes."""
    return None if names is None else [name.strip() for name in next(csv.reader([names]), []) if name.strip()]


class Terminal(Listener):
    """Notices go to stderr, and so does a progress bar if that is a terminal."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._task = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
        self._bar, self._task = None, ""

    def notice(self, message: str) -> None:
        say(f"Note: {message}", err=True)

    def progress(self, task: str, done: int, total: int, *, in_bytes: bool = False) -> None:
        if not sys.stderr.isatty():
            return
        if self._bar is None or task != self._task:
            from rich import console, progress

            self.__exit__()
            count = progress.DownloadColumn() if in_bytes else progress.MofNCompleteColumn()
            columns = (
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                count,
                progress.TimeElapsedColumn(),
            )
            self._bar = progress.Progress(
                *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bar.add_task(task, total=total or None)
            self._bar.start()
            self._task = task
        self._bar.update(self._bar.task_ids[0], completed=done)


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --debug, and without it turn an exception into a line of text and an exit code."""

    @functools.wraps(command)
    def run(context: typer.Context, debug: bool, **arguments: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it too cleans up.
        try:
            command(**arguments)
            sys.stdout.flush()
        except (typer.Exit, typer.Abort):
            raise
        except BrokenPipeError:  # The reader of our output, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (Exception, KeyboardInterrupt) as error:
            if debug or context.obj:
                raise
            message, code = _explain(error)
            say(message, err=True)
            raise typer.Exit(code) from None

    keyword = inspect.Parameter.KEYWORD_ONLY
    flag = Annotated[bool, typer.Option("--debug", help="Show a traceback on errors.")]
    added = [
        inspect.Parameter("context", keyword, annotation=typer.Context),
        inspect.Parameter("debug", keyword, default=False, annotation=flag),
    ]
    signature = inspect.signature(command)
    vars(run)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), *added])
    run.__annotations__ = command.__annotations__ | {
        parameter.name: parameter.annotation for parameter in added
    }
    return run


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt) or isinstance(error.__cause__, KeyboardInterrupt):
        return "Interrupted.", INTERRUPTED  # numba wraps an interrupt that comes while it runs.
    if isinstance(error, InputError):
        return f"Error: {error}", BAD_INPUT
    if isinstance(error, OSError):
        return (
            f"Error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}.",
            BAD_INPUT,
        )
    if isinstance(error, MemoryError):
        return (
            "Error: out of memory. A large log can be streamed with `otree fit --algo offset-linear`.",
            FAILED,
        )
    return f"Error: {type(error).__name__}: {error}. This is a fault in otree; --debug shows where.", FAILED
