"""`otree serve`."""

from pathlib import Path

from typer import Argument

from otree_cli.cli.console import flag, option, say
from otree_cli.core.errors import import_extra


def serve(
    database: Path = Argument(help="The SQLite file of the events and the policy. It is made if need be."),
    policy: Path | None = option("FILE", "A saved policy to serve. Default: the database's own."),
    algo: str | None = option("NAME", "An online algorithm to start from nothing. Default: thompson."),
    epsilon: float | None = option(
        "E", "The chance of playing at random. Default: 0.02 for thompson, else 0.1."
    ),
    reward_wait: float = option("SECONDS", "How long an event waits for its reward.", 600),
    default_reward: float = option("VALUE", "The reward of an event that gets none.", 0),
    frozen: bool = flag("--frozen", "Decide and log, but do not learn."),
    host: str = option("ADDRESS", "Any but loopback needs a key in OTREE_API_KEY.", "127.0.0.1", "--host"),
    port: int = option("N", "0 takes a free one.", 8000, min=0, max=65535),
) -> None:
    """Serve decisions over HTTP, join their rewards, and learn.

    The protocol is Azure Personalizer's. The database is a log for fit and evaluate.

    Example: otree serve live.db --reward-wait 60
    """
    for module in ("starlette", "uvicorn"):
        import_extra(module, "serve", "otree serve")
    from otree_cli.service import server
    from otree_cli.service.live_loop import Settings

    settings = Settings(epsilon, reward_wait, default_reward)
    server.serve(database, policy, algo, settings, frozen, (host, port), lambda line: say(line, err=True))
