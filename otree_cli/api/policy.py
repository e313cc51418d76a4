"""A policy that takes a user's rows as they are, and its file."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

import otree_cli
from otree_cli.core.arrays import Array, Bools, Floats, Ints
from otree_cli.core.errors import InputError, listing
from otree_cli.core.limits import MAX_ACTIONS
from otree_cli.core.listener import Listener
from otree_cli.core.model import (
    Model,
    ScoringModel,
    StreamingModel,
    decide_in_blocks,
    narrowed,
    usable_actions,
)
from otree_cli.features.catalogue import Catalogue, read_catalogue
from otree_cli.features.eligibility import read_allowed
from otree_cli.features.encoding import Encoder
from otree_cli.features.hashing import Fingerprint
from otree_cli.features.roles import Roles
from otree_cli.features.selection import Features
from otree_cli.io.formats.vw import ELIGIBLE
from otree_cli.io.source import Input, Origin
from otree_cli.io.spelling import match_labels
from otree_cli.io.table import Table, join_tables
from otree_cli.models.bilinear import BilinearModel
from otree_cli.models.explanation import Explanation
from otree_cli.models.shortlist import ShortlistModel
from otree_cli.models.storage import damaged, parts, read_models, write_models

if TYPE_CHECKING:
    from pandas import DataFrame

    from otree_cli.api.one_row import OneRow

Context: TypeAlias = Mapping[str, object] | str
Offered: TypeAlias = (
    Sequence[Hashable] | Sequence[Mapping[str, object]] | Mapping[Hashable, Mapping[str, object]] | None
)
"""The allowed actions' names; or with action features, each action's features."""
_LABEL_TYPES: dict[str, Callable[[str], Hashable]] = {
    "text": str,
    "int": int,
    "float": float,
    "bool": "True".__eq__,
}


@dataclass(repr=False)
class Policy:
    """What `fit` makes and `load_policy` reads. docs/reference.md lists what is public.

    The fields are those of the policy file: see docs/policy-files.md.
    """

    algorithm: str
    actions: tuple[str, ...]
    label_type: str
    encoder: Encoder
    model: Model
    roles: Roles
    prices: tuple[float, ...]
    reward_range: tuple[float, float]
    trusted: tuple[str, ...]
    """Features that the user named, and so vouched for."""
    fingerprint: Fingerprint
    decimal_comma: bool
    counts: tuple[float, ...] = ()
    """How often each action was logged. One that hardly was is never chosen."""
    catalogue: Catalogue | None = None
    explanation: Explanation | None = None
    scale_categories: bool = False
    """A version-1 policy learned from text in which a namespace's scale applied to categories."""

    def __repr__(self) -> str:
        return f"Policy(algorithm={self.algorithm!r}, {len(self.actions)} actions)"

    def predict(
        self,
        contexts: Origin,
        *,
        decimal: str | None = None,
        encoding: str | None = None,
        eligible: str | None = None,
        action_features: "Origin | None" = None,
        budget: float | None = None,
        cap: Mapping[Hashable, float] | None = None,
    ) -> Array:
        """An action for each row of a DataFrame or a file, in the labels of the log."""
        from otree_cli.api.prediction import PredictOptions, decisions

        policy, source = self.open(contexts, decimal, encoding, (), action_features)
        options = PredictOptions(budget=budget, cap=cap, eligible=eligible, seed=0)
        return np.concatenate(
            [columns["action"] for columns in decisions(policy, source, options, Listener())]
        )

    def scores(
        self,
        contexts: Origin,
        *,
        decimal: str | None = None,
        encoding: str | None = None,
        action_features: "Origin | None" = None,
    ) -> "DataFrame":
        """A column `score_ACTION` for each action: its expected reward or cost, net of prices."""
        import pandas as pd

        policy, source = self.open(contexts, decimal, encoding, (), action_features)
        tables = (
            policy.roles.sign * policy.expected_rewards(policy.read(chunk, "none")[0])
            for chunk in source.chunks()
        )
        frames = [pd.DataFrame(table, columns=policy.score_names(table.shape[1])) for table in tables]
        return pd.concat(frames, ignore_index=True)

    def decide(self, context: Context, actions: Offered = None, epsilon: float = 0) -> tuple[Hashable, float]:
        """The action for one mapping or one example of Vowpal Wabbit text, and the chance that it had."""
        return self._one_row.decide(context, actions, epsilon)

    def learn(
        self,
        context: Context,
        action: Hashable,
        reward: float,
        propensity: float = 1.0,
        actions: Offered = None,
    ) -> None:
        """Update a streaming policy in place. A cost is a negative reward."""
        self._one_row.learn(context, action, reward, propensity, actions)

    @cached_property
    def _one_row(self) -> "OneRow":
        from otree_cli.api.one_row import OneRow

        return OneRow(self)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def by_position(self) -> bool:
        """Whether each row brings its own actions."""
        return isinstance(self.model, BilinearModel) and self.catalogue is None

    def check_streaming(self) -> None:
        if not isinstance(self.model, StreamingModel) or self.encoder.layout != "hashed" or not self.counts:
            why = "is no streaming one" if self.counts else "is from a release that kept no learning state"
            raise InputError(
                f"This {self.algorithm} policy {why}, so it cannot go on learning. Fit one with --algo "
                f"shortlist."
            )

    def expect(self, source: Input) -> None:
        """Tell a reader what this policy's log was like. Its decimal commas cast doubt on a later `8.250`."""
        source.dialect.comma_seen = self.decimal_comma and source.dialect.decimal is None
        source.dialect.multi_line = self.by_position
        source.dialect.scale_categories = self.scale_categories

    def open(
        self,
        contexts: Origin,
        decimal: str | None,
        encoding: str | None,
        sheets: Sequence[str],
        action_features: "Origin | None",
    ) -> tuple["Policy", Input]:
        source = Input(contexts, decimal, encoding, sheets)
        self.expect(source)
        catalogue = catalogue_for(action_features, self, decimal, encoding)
        return self.with_catalogue(catalogue) if catalogue else self, source

    def with_catalogue(self, catalogue: Catalogue) -> "Policy":
        """The same model, choosing among these actions. New ones have no price."""
        prices = np.array([*self.prices, 0.0])[match_labels(catalogue.names, self.actions)]
        return replace(self, catalogue=catalogue, actions=catalogue.names, prices=tuple(prices.tolist()))

    def read(self, table: Table, eligible: str | None) -> tuple[Features, Bools | None]:
        """A chunk's features, and the actions that are open to each row."""
        if (table.actions is not None) != self.by_position:
            forms = ("a table or single-line text", "multi-line text or dsjson, with each row's own actions")
            raise InputError(
                f"The policy was trained on {forms[self.by_position]}, and {table.source} is "
                f"{forms[not self.by_position]}."
            )
        features = self.encoder.read(table)
        if self.by_position or eligible == "none":
            return features if self.catalogue is None else replace(
                features, actions=self.catalogue.for_rows(len(table))
            ), None
        column = (
            table.require(eligible, " of allowed actions")
            if eligible and table.sparse is None
            else ELIGIBLE
            if table.sparse is not None
            else self.roles.eligible and table.find(self.roles.eligible)
        )
        allowed, _ = read_allowed(table, column, self.actions)
        if allowed is not None and len(bad := np.flatnonzero(~allowed.any(axis=1))):
            raise InputError(
                f"{table.place(bad)}: none of the policy's actions is allowed. It has "
                f"{listing(self.actions)}."
            )
        if self.catalogue:
            features = replace(features, actions=self.catalogue.for_rows(len(table)))
        return features, allowed

    def choose(self, features: Features, allowed: Bools | None) -> Ints:
        return decide_in_blocks(
            self.model, self.encoder.encode(features), len(self.actions), self.without_rare(allowed)
        )

    def without_rare(self, allowed: Bools | None) -> Bools | None:
        known = self.counts and not isinstance(self.model, BilinearModel)
        return narrowed(allowed, usable_actions(np.array(self.counts))) if known else allowed

    def expected_rewards(self, features: Features) -> Floats:
        if not isinstance(self.model, ScoringModel):
            old = "" if self.counts else ", from an earlier release,"
            raise InputError(
                f"This {self.algorithm} policy{old} has no scores. Fit one with --algo auto or shortlist."
            )
        (low, high) = self.reward_range
        table = self.model.scores(self.encoder.encode(features))
        if not self.by_position:  # Declared actions that came last and were never logged.
            table = np.pad(table, ((0, 0), (0, len(self.actions) - table.shape[1])), constant_values=np.nan)
        return low + (high - low) * table

    def labels(self, codes: Ints) -> Array:
        if self.by_position:
            return codes
        labels = [as_label(action, self.label_type) for action in self.actions]
        return np.array(labels, object if self.label_type == "text" else None)[codes]

    def score_names(self, count: int) -> list[str]:
        return [f"score_{name}" for name in (range(count) if self.by_position else self.actions)]

    def save(self, path: str | os.PathLike[str]) -> None:
        write_models(
            Path(path),
            {"written_by": otree_cli.__version__}
            | {field.name: getattr(self, field.name) for field in fields(self)},
        )


PolicyOrFile: TypeAlias = Policy | str | os.PathLike[str]


def as_policy(policy: PolicyOrFile) -> Policy:
    return policy if isinstance(policy, Policy) else load_policy(policy)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read a policy file. It holds numbers and text only, so loading it runs no code from it."""
    content = read_models(Path(path))
    content.pop("written_by", None)
    if "player" in content:
        raise InputError(f"{path} holds an online learner. Open it with its class, as in LinUCB.load(path).")
    try:
        policy = Policy(**content)
        _check_soundness(policy)
    except (TypeError, ValueError, AttributeError, LookupError, AssertionError) as error:
        raise damaged(Path(path)) from error
    return policy


def _check_soundness(policy: Policy) -> None:
    """Compiled code trusts its arrays, so a file's are checked, and then tried on one row."""
    count = len(policy.actions)
    hashed = policy.encoder.layout == "hashed"
    columns = policy.encoder.width
    sound = (
        0 < count == len(policy.prices) <= MAX_ACTIONS
        and all(isinstance(action, str) for action in policy.actions)
        and isinstance(policy.roles, Roles)
        and isinstance(policy.fingerprint, Fingerprint)
        and policy.label_type in _LABEL_TYPES
        and len(policy.counts) in ((0, count))
        and (
            policy.catalogue is None or (policy.catalogue.is_whole() and len(policy.catalogue.names) == count)
        )
        and (hasattr(policy.model, "scales") or not hashed)
    )
    for part, given in parts(policy.model, columns):
        sound &= getattr(part, "action_count", count) == count or (
            isinstance(part, ShortlistModel) and part.action_count < count
        )
        sound &= getattr(part, "width", 1) in (1, count)
        sound &= not hasattr(part, "is_sound") or part.is_sound(given)
    if not sound:
        raise InputError("unsound arrays")
    row = np.zeros((1, 1 if hashed else columns))
    if not isinstance(policy.model, BilinearModel) and not 0 <= policy.model.decide(row)[0] < count:
        raise InputError("an unknown action")


def as_label(action: str, label_type: str) -> Hashable:
    try:
        return _LABEL_TYPES[label_type](action)
    except ValueError:  # An action that came later, and is no number.
        return action


def catalogue_for(
    origin: "Origin | None", earlier: Policy | None, decimal: str | None, encoding: str | None
) -> Catalogue | None:
    """The table of action features that is given now, or else the policy's own."""
    known = earlier.catalogue if earlier else None
    if origin is None:
        return known
    if earlier and not earlier.catalogue:
        raise InputError(
            f"This {earlier.algorithm} policy was fitted without --action-features, so it cannot use them."
        )
    return read_catalogue(join_tables(list(Input(origin, decimal, encoding).chunks())), known)
