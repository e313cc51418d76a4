"""`otree algos` and `otree datasets`."""

from typing import Annotated

import typer

from otree_cli.cli.console import say, show_sheets
from otree_cli.data import catalogue
from otree_cli.errors import InputError, check_choice
from otree_cli.policies.registry import ALGORITHMS


def algos() -> None:
    """List the algorithms.

    Example: otree algos
    """
    from otree_cli.reports.sheet import Sheet

    rows = [[name, algorithm.abilities, algorithm.about] for name, algorithm in ALGORITHMS.items()]
    caption = "Base learners: tree, logistic, forest, boosting, or a scikit-learn dotted path."
    show_sheets([Sheet("Algorithms", ["name", "works", "what it is"], rows, caption=caption, labels=3)])


def datasets(
    verb: Annotated[str, typer.Argument(metavar="[list | fetch]", show_default=False)] = "list",
    name: Annotated[str | None, typer.Argument(help="For fetch: rcv1 or openml:ID.")] = None,
) -> None:
    """List the named data sets, or download one into the cache.

    OTREE_DATA_DIR moves the cache.

    Example: otree datasets fetch rcv1
    """
    check_choice("subcommand", verb, ["list", "fetch"])
    if verb == "list":
        _list()
    elif name is None:
        raise InputError("Say what to fetch: rcv1 or openml:ID.")
    elif name in catalogue.BUNDLED or name in catalogue.GENERATED:
        say(f"{name} comes with otree, and needs no download.")
    else:
        from otree_cli.data import remote
        from otree_cli.data.features import Selection

        if name.startswith(catalogue.OPENML):
            dataset = remote.load_openml(name.removeprefix(catalogue.OPENML), None, Selection())
        else:
            check_choice("data set", name, catalogue.NAMES)
            dataset = remote.load_rcv1(download=True)
        say(f"{name} is in {catalogue.cache_folder()}: {len(dataset):,} rows.")


def _list() -> None:
    from otree_cli.reports.sheet import Sheet

    cached = "cached" if catalogue.rcv1_is_cached() else "to fetch"
    groups = {"bundled": catalogue.BUNDLED, "made": catalogue.GENERATED, cached: catalogue.DOWNLOADED}
    rows = [
        [
            name,
            where,
            entry.about,
            f"{entry.rows:,}" if entry.rows else "",
            f"{entry.features:,}",
            str(entry.classes),
        ]
        for where, entries in groups.items()
        for name, entry in entries.items()
    ]
    caption = "A labelled file's path, or openml:ID, works wherever a name does."
    show_sheets(
        [
            Sheet(
                "Data sets",
                ["name", "source", "about", "rows", "width", "k"],
                rows,
                caption=caption,
                labels=3,
            )
        ]
    )
