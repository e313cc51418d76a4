"""The policies that a database holds: where one comes from, its checkpoint, and which one is in use."""

import contextlib
import copy
import hashlib
import io
import sqlite3
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.core.errors import InputError
from otree_cli.core.log import ENOUGH_ROWS
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.ranking import Ranker, Round
from otree_cli.deciding.starting import new_decider
from otree_cli.io.archives import check_file
from otree_cli.io.formats.database import IN_TURN, POLICY_ID, is_database, latest_policy
from otree_cli.io.formats.request import Request
from otree_cli.storage.archive import Packed, read_packed, write_archive
from otree_cli.storage.learner_files import load_learner
from otree_cli.storage.policy_files import load_decider, pack_decider

KEPT_POLICIES = 10
"""The files of so many policies are kept, the one in use among them."""
_NEXT_PLACE = "(SELECT coalesce(max(place), 0) + 1 FROM policies)"
_CHECKPOINTS = f"SELECT number, {POLICY_ID}, origin, position, reward_position, learned, file"


class Start(NamedTuple):
    origin: str
    """The algorithm's name or the file's hash. A restart resumes from a checkpoint with the same origin."""
    decider: Decider
    is_new: bool


class Checkpoint(NamedTuple):
    """A row of the table `policies`."""

    number: int
    id: str
    origin: str
    position: int
    reward_position: int
    learned: int
    file: bytes


def start_from_nothing(algo: str) -> Start:
    decider = new_decider(algo, None, {})
    return Start(decider.algorithm, decider, is_new=True)


def start_from_file(path: Path) -> Start:
    """Start from a policy file, the file of an `OnlineEstimator`, or another service's database."""
    check_file(path)
    archive = latest_policy(path) if is_database(path) else path.read_bytes()
    origin = hashlib.sha256(archive).hexdigest()
    if "learner" not in read_packed(path, archive):
        return Start(origin, load_decider(path, archive), is_new=False)
    from otree_cli.api import classes  # It imports scikit-learn.

    class_name = ALGORITHMS[load_learner(path).algorithm].load().__name__
    decider = getattr(classes, class_name).load(path)._as_decider(explained=True)
    counts = (float(ENOUGH_ROWS),) * len(decider.schema.actions)
    return Start(origin, replace(decider, explores=True, counts=counts), is_new=False)


def check_sound(start: Start) -> None:
    if cause := start.decider.unsound:
        raise InputError(
            f"This policy may be unsound. {cause} Fit it again, or give --force to serve it anyway."
        )


def can_learn(decider: Decider, notify: Callable[[str], None]) -> bool:
    """Says so if it cannot."""
    try:
        decider.online_policy()
    except InputError:
        notify(f"This {decider.algorithm} policy cannot go on learning, so it is served as it is.")
        return False
    return True


def file_of(policy: Decider | Packed) -> bytes:
    archive = io.BytesIO()
    write_archive(archive, pack_decider(policy) if isinstance(policy, Decider) else policy)
    return archive.getvalue()


def loaded(database: Path, file: bytes) -> Decider:
    """A stored policy, whose code has been run on a copy so that no request waits for the compiler."""
    decider = load_decider(database, file)
    ranker = Ranker(copy.deepcopy(decider), lambda _: None)
    name = next(iter(decider.schema.actions), "a")
    request = Request({"actions": [{"id": name}]})
    with contextlib.suppress(InputError):
        for reward in (0.0, 1.0):
            ranker.rank(request)
            ranker.decider.online_policy()
            if receipt := ranker.learn([played := Round(request, name, reward, 1.0)])[0]:
                ranker.correct(played, receipt)
    return decider


def in_turn(connection: sqlite3.Connection, rollbacks: int = 0) -> Checkpoint | None:
    """The policy in use, or the one that so many rollbacks would bring back."""
    row = connection.execute(f"{_CHECKPOINTS} {IN_TURN} LIMIT 1 OFFSET ?", (rollbacks,)).fetchone()
    return Checkpoint(*row) if row else None


def resume(connection: sqlite3.Connection, origin: str) -> bool:
    """Put the latest policy of this origin in use again. Returns whether there is one."""
    query = "SELECT number FROM policies WHERE origin = ? AND file NOT NULL ORDER BY place DESC"
    if row := connection.execute(query, (origin,)).fetchone():
        connection.execute(
            f"UPDATE policies SET rolled_back = 0, place = {_NEXT_PLACE} WHERE number = ?", row
        )
    return bool(row)


def add(
    connection: sqlite3.Connection, origin: str, algorithm: str, file: bytes, positions: tuple[int, int]
) -> None:
    """Put a policy in use. It will learn the events and the rewards after these `positions`."""
    row = (origin, algorithm, *positions, file)
    connection.execute(f"INSERT INTO policies VALUES (NULL, ?, ?, {_NEXT_PLACE}, 0, ?, ?, 0, ?)", row)
    kept = "SELECT number FROM policies ORDER BY rolled_back, place DESC LIMIT ?"
    connection.execute(
        f"UPDATE policies SET file = NULL WHERE file NOT NULL AND number NOT IN ({kept})", (KEPT_POLICIES,)
    )
