"""`otree admin`: look after a service's database, whether the service is running or not."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from typer import Argument

from otree_cli.cli.console import Terminal, flag, option, paragraph, say, with_error_handling
from otree_cli.core.errors import InputError, listing

if TYPE_CHECKING:
    from otree_cli.service.erasing import Erased

_DATABASE = Argument(help="The file of `otree serve`.")


def status(database: Path = _DATABASE, as_json: bool = flag("--json", "Print JSON.")) -> None:
    """Show the policy in use, the options and the events.

    Example: otree admin status live.db
    """
    from otree_cli.service import admin
    from otree_cli.service.settings import Settings

    found = admin.status(database)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    options = found["options"]
    say(f"Service:  {'running' if found['running'] else 'stopped'}{', frozen' * bool(options.get('frozen'))}")
    learned = f", with {found['learned']:,} event(s) learned at its last checkpoint" * bool(found["learned"])
    say(f"Policy:   {found['policy_id']}{learned}")
    say(f"Rollback: {', then '.join(found['earlier_policies']) or 'no earlier policy'}")
    say(f"Options:  {Settings(**options) if options else 'none stored yet'}")
    span = f", from {found['oldest']} to {found['newest']}" if found["events"] else ""
    deferred = f"; {found['deferred']:,} not activated" * bool(found["deferred"])
    say(f"Events:   {found['events']:,}{span}; {found['pending']:,} in their wait{deferred}")
    say(f"Rewards:  {found['rewards']:,}")
    say(f"Disk:     {found['bytes'] / 1e6:,.1f} MB")


def deploy(
    database: Path = _DATABASE,
    policy: Path = Argument(help="A policy file, or another service's database."),
    force: bool = flag(
        "--force", "Deploy it though its verdict was withheld, or it refuses recent requests."
    ),
) -> None:
    """Put a policy in use, with no restart.

    Example: otree admin deploy live.db policy.otree
    """
    from otree_cli.service import admin

    earlier, current = admin.deploy(database, policy, force, Terminal().notice)
    if earlier == current:
        say(f"{current} is in use already.")
    else:
        say(f"{current} is in use. `otree admin rollback` brings back {earlier}.")


def rollback(database: Path = _DATABASE) -> None:
    """Go back to the policy that was in use before this one.

    Example: otree admin rollback live.db
    """
    from otree_cli.service import admin

    earlier, current = admin.rollback(database, Terminal().notice)
    say(f"{current} is in use again, in place of {earlier}.")


def export(
    database: Path = _DATABASE, out: Path = option("FILE", "A .csv or .parquet to write.", ...)
) -> None:
    """Write the log as a table, with the policy that chose each action.

    Example: otree admin export live.db --out events.parquet
    """
    from otree_cli.service import export

    with Terminal() as terminal:
        rows = export.export(database, out, terminal)
    say(f"Wrote {rows:,} rows to {out}", err=True)


def prune(
    database: Path = _DATABASE,
    before: str = option(
        "DATE", "As in 2026-03-01 or 2026-03-01T12:00. It is UTC unless it has an offset.", ...
    ),
) -> None:
    """Erase the events from before a date, and give their room back.

    Example: otree admin prune live.db --before 2026-03-01
    """
    from otree_cli.service import admin, erasing

    try:
        moment = datetime.fromisoformat(before.strip())
    except ValueError:
        raise InputError(
            f"--before takes a date such as 2026-03-01 or 2026-03-01T12:00, not {before!r}."
        ) from None
    seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    with Terminal() as terminal:
        erased = erasing.prune(database, seconds, terminal)
    _say_erased(erased, f"from before {admin.spell_time(seconds)}")
    if erased.waiting:
        say(f"{erased.waiting:,} such event(s) are kept, since they are still in their wait for a reward.")


def forget(
    database: Path = _DATABASE,
    match: str = Argument(
        metavar="FEATURE=VALUE", help="A feature of the context or of a slot, or event_id."
    ),
) -> None:
    """Erase every event that has this value, such as one user's.

    Example: otree admin forget live.db user.id=u123
    """
    from otree_cli.service import erasing

    feature, _, value = match.partition("=")
    if not feature.strip() or not value.strip():
        raise InputError(f"Say what to forget as FEATURE=VALUE, such as user.id=u123, not {match!r}.")
    with Terminal() as terminal:
        erased = erasing.forget(database, feature, value, terminal)
    _say_erased(erased, f"whose {feature!r} is {value!r}")
    if erased.lookalikes:
        others = listing(map(repr, erased.lookalikes))
        say(f"The events with {others} are kept. If that is another spelling of the same, forget it too.")


def _say_erased(erased: "Erased", which: str) -> None:
    names = f", and {erased.names:,} feature name(s) that only they had" if erased.names else ""
    say(f"Erased {erased.events:,} event(s) {which}{names}.")
    if erased.events:
        paragraph(
            "What a policy has learned from them stays in its weights, as sums and hashes. Backups, "
            "exports and policy files are not changed, nor are their copies in .otree-earlier."
        )


app = typer.Typer(
    help="Look after a service, running or not: deploy, export and erase.", no_args_is_help=True
)
for _command in (status, deploy, rollback, export, prune, forget):
    app.command()(with_error_handling(_command))
