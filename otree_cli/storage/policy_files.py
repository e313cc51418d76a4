"""A decider to its file and back. docs/policy-files.md describes the keys."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

import otree_cli
from otree_cli.algorithms.bilinear.policy import BilinearModel
from otree_cli.algorithms.growing import GrowingPolicy
from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.core.arrays import as_rows
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ACTIONS
from otree_cli.core.log import ActionSet
from otree_cli.core.policy import OnlinePolicy, Policy
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.reward_transform import RewardTransform
from otree_cli.features.encoding import EncodingLayout
from otree_cli.features.hashing import Fingerprint
from otree_cli.features.training_rows import TrainingRows
from otree_cli.io.database import is_database, latest_policy
from otree_cli.io.table import Dialect
from otree_cli.learners.trees import Trees
from otree_cli.logs.roles import Roles
from otree_cli.logs.schema import LABEL_TYPES, AsWritten, Schema
from otree_cli.storage.archive import Packed, damaged, pack, parts, read_packed, write_packed

_SCHEMA_KEYS = ("roles", "encoder", "actions", "prices", "label_type", "catalogue", "trusted", "as_written")
_IF_ABSENT: dict[str, Any] = {"counts": (), "surcharges": (), "adjusts": False, "scale_categories": False}
_IF_ABSENT |= dict.fromkeys(["catalogue", "explanation", "set_effects", "seen", "as_written"])
_IF_ABSENT |= {"deducts": False, "epsilon": 0.0}


def save_decider(decider: Decider, path: Path) -> None:
    write_packed(path, pack_decider(decider))


def pack_decider(decider: Decider) -> Packed:
    with decider.lock:
        schema = decider.schema
        return pack(
            written_by=otree_cli.__version__,
            algorithm=decider.algorithm,
            model=decider.policy,
            counts=decider.counts,
            fingerprint=decider.fingerprint,
            seen=decider.training_rows.sketch(),
            explanation=decider.explanation,
            epsilon=decider.epsilon,
            decimal_comma=schema.dialect.comma_seen,
            reading=schema.dialect.version,
            **{key: getattr(schema, key) for key in _SCHEMA_KEYS},
            **vars(decider.reward_transform),
        )


def load_decider(path: Path, archive: bytes | None = None) -> Decider:
    """Of a policy file, of the service's database, or of this `archive` from inside one."""
    if archive is None and is_database(path):
        archive = latest_policy(path)
    content = read_packed(path, archive)
    if "player" in content:
        raise InputError(f"{path} holds an online learner. Open it with its class, as in LinUCB.load(path).")
    try:
        decider = _assemble(_IF_ABSENT | content)
        _check(decider)
    except (TypeError, ValueError, AttributeError, LookupError, AssertionError) as error:
        raise damaged(path) from error
    return decider


def check_policy(policy: Policy, layout: EncodingLayout, columns: int, count: int) -> None:
    """Compiled code trusts its arrays, so a file's are checked, and then tried on one row."""
    if isinstance(policy, GrowingPolicy):
        if layout != "hashed" or not policy.is_sound(count):
            raise ValueError("unsound memory")
        check_policy(
            policy.inner, "hashed" if policy.is_hashed else "rows", len(policy.columns) + 1, policy.room
        )
        return
    for part, given in parts(policy, columns):
        fits = getattr(part, "action_count", count) == count
        if isinstance(part, Trees) and part.width not in (1, count):
            raise ValueError("trees of another width")
        if not fits or (hasattr(part, "is_sound") and not part.is_sound(given)):
            raise ValueError("unsound arrays")
    online = isinstance(policy, OnlinePolicy)
    if online != (layout in ("rows", "hashed")) or (layout == "hashed" and not hasattr(policy, "scales")):
        raise ValueError("another layout")
    row = replace(as_rows(np.zeros((1, 1))), width=columns) if online else np.zeros((1, columns))
    if (
        count
        and not isinstance(policy, BilinearModel)
        and not 0 <= policy.decide(row, ActionSet(count))[0] < count
    ):
        raise ValueError("an unknown action")


def _assemble(content: dict[str, Any]) -> Decider:
    policy = content["model"]
    multi_line = isinstance(policy, BilinearModel) and content["catalogue"] is None
    if isinstance(policy, OnlinePolicy) and content["encoder"].layout == "matrix":
        content["encoder"] = replace(content["encoder"], layout="rows")  # `auto` once stored `shortlist` so.
    version = content.get("reading", 1 if content["scale_categories"] else 2)
    dialect = Dialect(None, None, content["decimal_comma"], multi_line, version)
    schema = Schema(**{key: content[key] for key in _SCHEMA_KEYS}, dialect=dialect)
    reward_transform = RewardTransform(**{part.name: content[part.name] for part in fields(RewardTransform)})
    facts = (content["counts"], content["fingerprint"], content["explanation"])
    training_rows = TrainingRows(content["seen"])
    return Decider(
        content["algorithm"],
        schema,
        policy,
        reward_transform,
        *facts,
        training_rows=training_rows,
        epsilon=content["epsilon"],
    )


def _check(decider: Decider) -> None:
    schema = decider.schema
    count = len(schema.actions)
    catalogue = schema.catalogue
    sound = (
        count == len(schema.prices) <= MAX_ACTIONS
        and (count or decider.is_open)
        and 0 <= decider.epsilon <= 1
        and all(isinstance(action, str) for action in schema.actions)
        and isinstance(schema.roles, Roles)
        and isinstance(schema.as_written, AsWritten | None)
        and isinstance(decider.fingerprint, Fingerprint)
        and decider.training_rows.sketch().is_sound()
        and decider.algorithm in ALGORITHMS
        and schema.dialect.version in (1, 2, 3)
        and schema.label_type in LABEL_TYPES
        and len(decider.counts) in (0, count)
        and (catalogue is None or (catalogue.is_whole() and len(catalogue.names) == count))
    )
    if not sound:
        raise ValueError("unsound keys")
    check_policy(decider.policy, schema.encoder.layout, schema.encoder.width, count)
    decider.reward_transform.restore(np.zeros((1, count)), ActionSet(count, np.ones((1, count), bool)))
