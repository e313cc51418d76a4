"""`explain`: why a policy chooses as it does. `fit` finds that out, while it has held-out rows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from otree_cli.api.pipeline import Findings
from otree_cli.api.policy import Policy, PolicyOrFile, as_policy
from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError, check_choice
from otree_cli.core.folds import make_folds
from otree_cli.core.model import ScoringModel, rows_of
from otree_cli.core.seeds import stream
from otree_cli.evaluation.drivers import action_groups, choice_drivers
from otree_cli.evaluation.judgement import Judgement, RuleSummary
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.selection import Features
from otree_cli.io.files import check_destination, write_bytes
from otree_cli.io.source import Origin
from otree_cli.learners.policy_tree import TreeSearch, open_rewards
from otree_cli.models.explanation import Explanation
from otree_cli.models.rule import Rule
from otree_cli.reports.explanation import explanation_as_tables
from otree_cli.reports.rules import rule_lines, rule_sql
from otree_cli.reports.text_table import TextTable

if TYPE_CHECKING:
    from pandas import DataFrame

_RULE_ROWS = 100_000
_RULE_FEATURES = 8
_RULE_ACTIONS = 12
"""The rule beside a policy is a side remark, so its search is kept short."""
_LEADING_SHARE = 0.1
"""A group is described by the features with at least this share in the choice."""


@dataclass(frozen=True)
class Explained:
    """What `explain` returns."""

    _policy: Policy

    @property
    def features(self) -> "DataFrame":
        """Each `feature`'s `share` in what drives the choice of action."""
        return _frame(_stored(self._policy).drivers, ["feature", "share"])

    @property
    def groups(self) -> "DataFrame":
        """Who gets each action, and its held-out effect there."""
        rows = [(g.action, g.share, g.against, *g.effect, g.who) for g in _stored(self._policy).groups]
        return _frame(rows, ["action", "share", "against", "effect", "low", "high", "who"])

    @property
    def rule(self) -> "DataFrame":
        """A rule's lines, as `when` and `action`."""
        return _frame(
            rule_lines(_rule(self._policy), self._policy.encoder, self._policy.actions), ["when", "action"]
        )

    @property
    def sql(self) -> str:
        """A rule as one CASE expression."""
        return rule_sql(
            _rule(self._policy), self._policy.encoder, self._policy.actions, self._policy.roles.eligible
        )


def explain(policy: PolicyOrFile) -> Explained:
    """The same as `otree explain`, as DataFrames."""
    return Explained(as_policy(policy))


def explanation_tables(policy: Policy) -> list[TextTable]:
    lines = rule_lines(policy.model, policy.encoder, policy.actions) if isinstance(policy.model, Rule) else []
    return explanation_as_tables(
        _stored(policy), lines, policy.roles.outcome + " net of prices" * any(policy.prices)
    )


def _stored(policy: Policy) -> Explanation:
    if policy.explanation is None:
        raise InputError("This policy is from a release that kept no explanation. Fit it again.")
    return policy.explanation


def _rule(policy: Policy) -> Rule:
    if not isinstance(policy.model, Rule):
        raise InputError(f"This {policy.algorithm} policy is no rule. Fit one with --algo rule.")
    return policy.model


def _frame(rows: Sequence[Sequence[object]], columns: list[str]) -> "DataFrame":
    import pandas as pd

    return pd.DataFrame(list(rows), columns=columns)


def study(policy: Policy, found: Findings, seed: int) -> Explanation:
    """Of a policy that has just been fitted."""

    def respond(features: Features) -> Floats:
        if isinstance(policy.model, ScoringModel):
            return policy.expected_rewards(features)
        return np.asarray(policy.choose(features, None)[:, None] == np.arange(len(policy.actions)), float)

    features = found.sample.log.features
    drivers = choice_drivers(features, respond, stream(seed, "drivers"))
    leading = [name for name, share in drivers.items() if share >= _LEADING_SHARE] or list(drivers)
    groups = (
        []
        if policy.by_position
        else action_groups(found.sample, policy.actions, found.baseline.action, leading)
    )
    return Explanation(tuple(drivers.items()), tuple(groups), found.judgement.verdict in ("gain", "no_gain"))


def simple_rule(policy: Policy, found: Findings, seed: int) -> RuleSummary | None:
    """A rule's own lines; or for another policy that gains, a rule of two levels on its drivers."""
    if isinstance(policy.model, Rule):
        return RuleSummary(rule_lines(policy.model, policy.encoder, policy.actions), None, None)
    judged = found.sample
    baseline = found.baseline.action
    random = stream(seed, "rule")
    names = [name for name, _ in _stored(policy).drivers[:_RULE_FEATURES]]
    if found.judgement.verdict != "gain" or not names or len(policy.actions) > _RULE_ACTIONS:
        return None
    judged = judged.take(np.arange(min(len(judged.log), _RULE_ROWS)))
    log = judged.log
    table = open_rewards(judged.robust_table(), judged.log)
    features = replace(log.features, columns={name: log.features.columns[name] for name in names})
    encoder = fit_encoder(features, "codes")
    codes = encoder.encode(features)
    chosen = np.empty(len(log), np.int64)
    search = TreeSearch(codes, table)
    for used, held in make_folds(log.actions, 3, random, log.units):
        chosen[held] = search.trees(used, [2])[0].decide(codes[held], rows_of(log.allowed, held))
    against = log.rewards if baseline is None else judged.robust(np.full(len(log), baseline))
    gain, whole = (judged.mean(judged.robust(choices) - against) for choices in (chosen, judged.choices[0]))
    lines = rule_lines(search.trees(np.arange(len(log)), [2])[0], encoder, policy.actions)
    return RuleSummary(lines, gain.interval(), gain.value / whole.value if whole.value > 0 else None)


def check_report(path: str | os.PathLike[str] | None, log: Origin) -> None:
    if path is not None:
        check_choice("ending for --report", Path(path).suffix.lower(), [".html", ".htm"])
        given = log if isinstance(log, list | tuple) else [log]
        check_destination(Path(path), *(Path(one) for one in given if isinstance(one, str | os.PathLike)))


def write_report(path: str | os.PathLike[str] | None, judgement: Judgement, policy: Policy | None) -> None:
    if path is None:
        return
    from otree_cli.reports.page import report_page

    if policy and isinstance(policy.model, Rule):
        judgement = replace(
            judgement, rule=RuleSummary(rule_lines(policy.model, policy.encoder, policy.actions), None, None)
        )
    write_bytes(
        Path(path), report_page(judgement, policy.explanation if policy else None).encode(errors="replace")
    )
