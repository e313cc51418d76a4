"""A decider to its file and back. docs/policy-files.md describes the keys."""

from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from otree_cli.algorithms.bilinear.algorithm import BilinearModel
from otree_cli.algorithms.growing import GrowingPolicy
from otree_cli.algorithms.registry import ALGORITHMS
from otree_cli.algorithms.thompson.algorithm import ThompsonModel
from otree_cli.core.arrays import SparseRows, as_rows
from otree_cli.core.errors import InputError
from otree_cli.core.limits import MAX_ACTIONS
from otree_cli.core.log import ActionSet
from otree_cli.core.policy import OnlinePolicy, Policy
from otree_cli.core.version import __version__
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.growing import GrowingDecider
from otree_cli.deciding.live import LiveDecider
from otree_cli.deciding.reward_transform import RewardTransform
from otree_cli.features.binning import Binning, Cells
from otree_cli.features.column_encoding import EncodingLayout
from otree_cli.features.growing_encoder import GrowingEncoder
from otree_cli.features.live_encoder import LiveEncoder
from otree_cli.features.training_rows import TrainingRows
from otree_cli.io.formats.database import is_database, latest_policy
from otree_cli.io.permissions import limits_of
from otree_cli.learners.trees import Trees
from otree_cli.logs.roles import Roles
from otree_cli.logs.schema import LABEL_TYPES, AsWritten, Schema
from otree_cli.storage.archive import Packed, pack, parts, read_packed, refusing_damage, write_packed

_SCHEMA_KEYS = (
    *("roles", "encoder", "actions", "named_actions", "prices", "label_type", "catalogue"),
    *("decimal_comma", "thousands", "trusted", "as_written", "similarity"),
)


def save_decider(decider: Decider, path: Path, notify: Callable[[str], None] | None = None) -> None:
    """With `notify`, the policy that this replaces is kept."""
    write_packed(path, pack_decider(decider), decider.limits, notify)


def pack_decider(decider: Decider) -> Packed:
    with decider.lock:
        schema = decider.schema
        return pack(
            written_by=__version__,
            algorithm=decider.algorithm,
            model=decider.policy,
            counts=decider.counts,
            seen=decider.training_rows.sketch(),
            explanation=decider.explanation,
            epsilon=decider.epsilon,
            **{key: getattr(schema, key) for key in _SCHEMA_KEYS},
            **vars(decider.reward_transform),
        )


def load_decider(path: Path, archive: bytes | None = None) -> Decider:
    """Open a policy file, or the policy in a service's database. `archive` is a file's bytes from there."""
    if archive is None and is_database(path):
        archive = latest_policy(path)
    content = read_packed(path, archive)
    if "learner" in content:
        raise InputError(f"{path} holds an online learner. Open it with its class, as in LinUCB.load(path).")
    with refusing_damage(path):
        decider = _assemble(content)
        _check(decider)
    decider.limits = limits_of(path)
    return decider


def served_schema(database: Path) -> Schema:
    """The schema of the policy that a service's database has."""
    return load_decider(database).schema


def check_policy(
    policy: Policy, layout: EncodingLayout, columns: int, count: int, binning: Binning | None = None
) -> None:
    """Compiled code trusts its arrays, so a file's are checked, and then tried on one row."""
    if isinstance(policy, GrowingPolicy):
        if layout != "hashed" or not policy.is_sound(count):
            raise ValueError("unsound memory")
        check_policy(
            policy.inner, "hashed" if policy.is_hashed else "rows", len(policy.columns) + 1, policy.capacity
        )
        return
    for part, given in parts((policy, binning), columns):
        fits = getattr(part, "action_count", count) == count
        if isinstance(part, Trees) and part.width not in (1, count):
            raise ValueError("trees of another width")
        if not fits or (hasattr(part, "is_sound") and not part.is_sound(given)):
            raise ValueError("unsound arrays")
    online = isinstance(policy, OnlinePolicy)
    if online != (layout in ("rows", "hashed")) or (layout == "hashed" and not _takes_hashes(policy)):
        raise ValueError("another layout")
    row: Any = replace(as_rows(np.zeros((1, 1))), width=columns) if online else np.zeros((1, columns))
    if binning:
        words = SparseRows.one_hot(np.zeros(1, np.int32))
        row = binning.apply(
            Cells(1, np.zeros((len(binning.edges), 1)), [np.zeros(1, np.int32)] * len(binning.sizes), words)
        )
    if (
        count
        and not isinstance(policy, BilinearModel)
        and not 0 <= policy.decide(row, ActionSet(count))[0] < count
    ):
        raise ValueError("an unknown action")


def _takes_hashes(policy: Policy) -> bool:
    return hasattr(policy, "scales") or isinstance(policy, ThompsonModel)


def _assemble(content: dict[str, Any]) -> Decider:
    content.setdefault("thousands", ())
    content.setdefault("similarity", None)
    schema = Schema(**{key: content[key] for key in _SCHEMA_KEYS})
    kind: type[Decider] = GrowingDecider if isinstance(schema.encoder, GrowingEncoder) else Decider
    kind = LiveDecider if isinstance(schema.encoder, LiveEncoder) else kind
    return kind(
        content["algorithm"],
        schema,
        content["model"],
        RewardTransform(**{part.name: content[part.name] for part in fields(RewardTransform)}),
        content["counts"],
        content["explanation"],
        training_rows=TrainingRows(content["seen"]),
        epsilon=content["epsilon"],
    )


def _check(decider: Decider) -> None:
    schema = decider.schema
    count = len(schema.actions)
    catalogue = schema.catalogue
    sound = (
        count == len(schema.prices) <= MAX_ACTIONS
        and (count or isinstance(decider, GrowingDecider))
        and (schema.named_actions or isinstance(decider.policy, BilinearModel | ThompsonModel))
        and (
            catalogue is None
            if not schema.named_actions
            else catalogue or not isinstance(decider.policy, BilinearModel)
        )
        and (isinstance(decider.policy, ThompsonModel) or not isinstance(decider, LiveDecider))
        and 0 <= decider.epsilon <= 1
        and all(isinstance(action, str) for action in schema.actions)
        and all(isinstance(name, str) and isinstance(shown, bool) for name, shown in schema.thousands)
        and isinstance(schema.roles, Roles)
        and isinstance(schema.as_written, AsWritten | None)
        and decider.training_rows.sketch().is_sound()
        and decider.algorithm in ALGORITHMS
        and schema.label_type in LABEL_TYPES
        and len(decider.counts) in (0, count)
        and (catalogue is None or (catalogue.is_consistent() and len(catalogue.names) == count))
        and (schema.similarity is None or (decider.has_scores and schema.similarity.is_sound(count)))
    )
    if not sound:
        raise ValueError("unsound keys")
    check_policy(decider.policy, schema.encoder.layout, schema.encoder.width, count, schema.encoder.binning)
    decider.reward_transform.restore(np.zeros((1, count)), ActionSet(count, np.ones((1, count), bool)))
