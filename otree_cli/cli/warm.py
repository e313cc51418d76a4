"""`otree warm`."""

import time

from otree_cli.cli.console import Terminal, say


def warm() -> None:
    """Compile what the defaults use, so that later runs only load it.

    NUMBA_CACHE_DIR moves the compiled code.

    Example: otree warm
    """
    from otree_cli.experiments.warming import cache_folder, run_defaults

    start = time.monotonic()
    folder = cache_folder()
    with Terminal() as terminal:
        run_defaults(terminal)
    say(f"Warming up took {time.monotonic() - start:.0f} s. The compiled code is under {folder}")
