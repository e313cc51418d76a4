"""`otree admin status`, `deploy` and `rollback`."""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from otree_cli.core.errors import InputError
from otree_cli.deciding.choosing import draw
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.ranking import Ranker
from otree_cli.io.formats.database import IN_TURN, POLICY_ID, reading
from otree_cli.io.formats.events import IS_FIRST_ROW, EventReader
from otree_cli.io.spelling import match_labels
from otree_cli.service import policies
from otree_cli.service.opening import WriterLock, beside, narrow
from otree_cli.service.sending import check_database, sending
from otree_cli.service.store import count_events, has_settings, read_settings

_TRIED_EVENTS = 200


def status(path: Path) -> dict[str, Any]:
    """It changes nothing. `learned` is as of the policy's last checkpoint."""
    check_database(path)
    is_running = False
    if beside(path, "-lock").exists():
        with contextlib.closing(WriterLock(path)) as lock:
            is_running = lock.has_service
    with reading(path) as connection, (reader := EventReader(connection)).snapshot():
        in_turn = connection.execute(f"SELECT {POLICY_ID}, algorithm, learned {IN_TURN}").fetchall()
        (policy_id, algorithm, learned), *earlier = in_turn or [(None, None, 0)]
        settled = connection.execute("SELECT settled FROM progress").fetchone()[0]
        oldest, newest = connection.execute("SELECT min(time), max(time) FROM events").fetchone()
        options = asdict(read_settings(connection)) if has_settings(connection) else {}
        return {
            "running": is_running,
            "policy_id": policy_id,
            "algorithm": algorithm,
            "earlier_policies": [row[0] for row in earlier],
            "options": {name: value for name, value in options.items() if name != "origin"},
            "events": count_events(connection),
            "pending": reader.waiting_after(settled),
            "deferred": connection.execute(
                f"SELECT count(*) FROM events WHERE clock IS NULL AND {IS_FIRST_ROW}"
            ).fetchone()[0],
            "learned": learned,
            "rewards": connection.execute("SELECT count(*) FROM rewards").fetchone()[0],
            "oldest": oldest and spell_time(oldest),
            "newest": newest and spell_time(newest),
            "bytes": sum(file.stat().st_size for file in (path, beside(path, "-wal")) if file.exists()),
        }


def spell_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def deploy(path: Path, policy: Path, force: bool, notify: Callable[[str], None]) -> list[str]:
    """Returns the ids of the policy that was in use, and of the one that is."""
    check_database(path)
    if policy.exists() and policy.samefile(path):
        raise InputError(f"{path} serves its own policy already. Give the file of another.")
    start = policies.start_from_file(policy)
    if not force:
        policies.check_sound(start)
    _try_on_latest_requests(path, copy.deepcopy(start.decider), force, notify)
    with sending(path, notify) as sender:
        narrow(path, start.decider.limits)
        return list(sender.send("deploy", start.origin, file=policies.file_of(start.decider)))


def rollback(path: Path, notify: Callable[[str], None]) -> list[str]:
    """Returns the ids, as `deploy` does."""
    with sending(path, notify) as sender:
        return list(sender.send("rollback"))


def _try_on_latest_requests(path: Path, decider: Decider, force: bool, notify: Callable[[str], None]) -> None:
    """Refuse a policy that would refuse them. This also compiles its code, so that the service need not."""
    with reading(path) as connection, (reader := EventReader(connection)).snapshot():
        latest = "events.number IN (SELECT number FROM events ORDER BY number DESC LIMIT ?)"
        requests = {event.id: reader.answered(event.body)[0] for event in reader.where(latest, _TRIED_EVENTS)}
    notices: dict[str, None] = {}
    ranker = Ranker(decider, notices.setdefault)
    for event_id, request in requests.items():
        try:
            draw(ranker, request, 0, None)
        except InputError as error:
            cause = f"This policy would refuse a recent request, {event_id!r}: {error}"
            if not force:
                raise InputError(f"{cause} Nothing was changed. --force deploys it anyway.") from None
            notices = {cause: None}
            break
    offered = sorted({name for request in requests.values() for name in request.menu.names})
    schema = decider.schema
    is_by_id = schema.named_actions and schema.actions and not (schema.catalogue or schema.similarity)
    if is_by_id and offered and max(match_labels(offered, schema.actions)) < 0:
        notify(
            "This policy knows none of the actions in the recent requests, so it picks among them at random."
        )
    policies.can_learn(decider, notify)
    for notice in list(notices)[:2]:
        notify(notice)
