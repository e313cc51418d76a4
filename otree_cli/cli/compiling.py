"""What a command does while numba compiles: it says so, and `fit` has a second core share the work."""

import contextlib
import math
import mmap
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from numba.core import event

from otree_cli.core.threads import cores

_PAUSE_SECONDS = 0.5
"""The short gaps between two kernels count as compiling."""


class Compiler(event.Listener):  # type: ignore[misc]
    """Watches numba, also in worker processes that are forked."""

    def __init__(self, helper: str | None = None, announce: Callable[[], None] | None = None) -> None:
        """Once compiling starts, the module `helper` is run beside it, and `announce` is called."""
        self._helper = helper if cores() > 1 else None
        self._announce = announce
        self._depth = 0
        self._busy_until = memoryview(mmap.mmap(-1, 8)).cast("d")
        self._processes: list[subprocess.Popen[bytes]] = []

    @property
    def is_busy(self) -> bool:
        return time.monotonic() < self._busy_until[0]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with event.install_listener("numba:compile", self):
                yield
        finally:
            for process in self._processes:
                process.kill()
                process.wait()

    def on_start(self, _: Any) -> None:
        self._depth += 1
        self._busy_until[0] = math.inf
        if announce := self._announce:
            self._announce = None
            announce()
        if helper := self._helper:
            self._helper = None
            # It imports from where this process does, and not from the working folder.
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            command = [sys.executable, "-P", "-m", helper]
            with contextlib.suppress(OSError):  # The command can do all the work itself.
                self._processes.append(subprocess.Popen(command, env=environment, **quiet))

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        if not self._depth:
            self._busy_until[0] = time.monotonic() + _PAUSE_SECONDS
