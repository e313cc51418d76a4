"""`otree serve`."""

from pathlib import Path

from typer import Argument, Option

from otree_cli.cli.console import flag, option, say
from otree_cli.core.errors import import_extra

_KEPT = ("control", "control_share", "reward_wait", "default_reward", "rewards", "epsilon", "frozen")
_COMPILING = "Busy: compiling, which only a first use needs. Answers wait for it. `otree warm` does it ahead."


def serve(
    *,
    database: Path = Argument(help="The SQLite file of the events and the policy. It is made if need be."),
    control: str | None = option("ACTION | first", "Give a share of the events this, to compare with."),
    control_share: float | None = option("SHARE", "That share. 0 ends the control. Default: 0.1."),
    reward_wait: float | None = option("SECONDS", "How long an event waits for its reward. Default: 600."),
    default_reward: float | None = option("VALUE", "The reward of an event that gets none. Default: 0."),
    rewards: str | None = option("first | sum | max", "How an event's rewards count. Default: first."),
    policy: Path | None = option("FILE", "A saved policy to serve. Default: the database's own."),
    force: bool = flag("--force", "Serve a --policy whose verdict was withheld."),
    algo: str | None = option("NAME", "An online algorithm to start from nothing. Default: thompson."),
    epsilon: float | None = option(
        "E", "The chance of playing at random. Default: 0.02 for thompson, else 0.1."
    ),
    frozen: bool | None = Option(None, "--frozen/--no-frozen", help="Decide and log, but do not learn."),
    host: str = option("ADDRESS", "Any but loopback needs a key in OTREE_API_KEY.", "127.0.0.1", "--host"),
    port: int = option("N", "0 takes a free one.", 8000, min=0, max=65535),
) -> None:
    """Serve decisions over HTTP, join their rewards, and learn.

    The protocol is Azure Personalizer's. The database is a log for fit and evaluate. It keeps every option
    but the address, so a restart needs only those that change.

    Example: otree serve live.db --control first
    """
    given = {name: value for name, value in locals().items() if name in _KEPT and value is not None}
    for module in ("starlette", "uvicorn", "prometheus_client"):
        import_extra(module, "serve", "otree serve")
    from otree_cli.cli.compiling import Compiler
    from otree_cli.service import server

    with Compiler(announce=lambda: say(_COMPILING, err=True)).watching():
        server.serve(database, policy, algo, given, force, (host, port), lambda line: say(line, err=True))
