"""Why a policy chooses as it does, which `fit` works out and `explain` shows."""

from dataclasses import replace
from typing import Any

import numpy as np

from otree_cli.algorithms.rule.grouping import Groupings
from otree_cli.algorithms.rule.policy import Rule
from otree_cli.algorithms.rule.search import TreeSearch, searchable_rewards
from otree_cli.analysis.pipeline import Pipeline
from otree_cli.core.arrays import Floats
from otree_cli.core.errors import InputError, check_choice
from otree_cli.core.log import ActionSet
from otree_cli.core.policy import Certain
from otree_cli.core.seeds import make_folds, stream
from otree_cli.deciding.decider import Decider
from otree_cli.evaluation.conclusion import findings
from otree_cli.evaluation.evaluator import Evaluator
from otree_cli.evaluation.explanation import Explanation
from otree_cli.evaluation.importance import action_groups, feature_importances
from otree_cli.evaluation.report import Report
from otree_cli.evaluation.report_data import RuleSummary
from otree_cli.evaluation.verdict import withholding_codes
from otree_cli.features.encoding import fit_encoder
from otree_cli.features.selection import Features
from otree_cli.io.table import Table
from otree_cli.logs.outcomes import read_prices
from otree_cli.reports.explanation import explanation_as_tables, rule_lines
from otree_cli.reports.sql import Sql, rule_sql
from otree_cli.reports.sql_dialects import DIALECTS
from otree_cli.reports.text_table import TextTable

_RULE_ROWS = 100_000
_RULE_FEATURES = 8
_RULE_ACTIONS = 12
"""Limits on the search for a simple rule beside another policy, which must not hold up `fit`."""
_STEADY_SHARE = 0.1
"""The share of the gain that a rule keeps is given only if its standard error is below this."""
_LEADING_SHARE = 0.1
"""A group is described by the features with at least this share in the choice."""


def rule_lines_of(decider: Decider) -> list[tuple[str, str]]:
    """A rule policy's lines, each a condition and an action."""
    return rule_lines(_rule_of(decider), decider.schema.encoder, decider.schema.actions)


def rule_sql_of(decider: Decider, dialect: str) -> Sql:
    check_choice("SQL dialect", dialect, DIALECTS)
    usable = decider.choosable(ActionSet(len(decider.schema.actions))).usable
    return rule_sql(_rule_of(decider), decider.schema, usable, dialect)


def explanation_tables(decider: Decider) -> list[TextTable]:
    lines = rule_lines_of(decider) if isinstance(decider.policy, Rule) else []
    outcome = decider.schema.roles.measure
    measure = f"{outcome} net of prices" if decider.schema.priced else outcome
    return explanation_as_tables(explanation_of(decider), lines, measure)


def explanation_of(decider: Decider) -> Explanation:
    if decider.explanation is None:
        raise InputError("This policy has no explanation, which only `fit` makes. Fit a policy to its log.")
    return decider.explanation


def _rule_of(decider: Decider) -> Rule:
    if not isinstance(decider.policy, Rule):
        raise InputError(f"This {decider.algorithm} policy is no rule. Fit one with --algo rule.")
    return decider.policy


def importances_of(decider: Decider, features: Features, seed: int) -> dict[str, float]:
    """Each feature's share in what drives the policy's choices on these rows."""
    schema = decider.schema

    def respond(rows: Features) -> Floats:
        cells: dict[str, Any] = rows.columns
        priced = [(action, name) for action, name in schema.roles.price_columns if name in cells]
        prices = read_prices(Table("", cells, np.arange(len(rows))), priced, schema.actions)
        offered = replace(schema.offer(len(rows), len(schema.actions), None), prices=prices)
        encoded = schema.encoder.encode(rows)
        if decider.has_scores:
            return decider.expected_rewards(encoded, offered)
        return Certain(decider.choose(encoded, offered)).table(len(schema.actions))

    return feature_importances(features, respond, stream(seed, "drivers"))


def explain_fit(decider: Decider, pipeline: Pipeline, report: Report, earlier: Decider | None) -> Explanation:
    """Explain a newly fitted policy from the held-out rows: its feature importances, and who gets what.

    The policy still holds what an `earlier` one learned, so it inherits a verdict that was withheld.
    """
    before = (earlier and earlier.explanation) or Explanation((), (), trusted=False)
    importances = importances_of(decider, pipeline.held_out.log.features, pipeline.seed)
    leading = [name for name, share in importances.items() if share >= _LEADING_SHARE] or list(importances)
    evaluator = pipeline.evaluator
    groups = action_groups(pipeline.held_out, evaluator, leading) if pipeline.saved else []
    targeting_gains = [report.targeting or report.gain, *([report.curve.ranking] if report.curve else [])]
    return Explanation(
        tuple(importances.items()),
        tuple(groups),
        report.is_trusted,
        report.recommendation,
        tuple(findings(report)),
        None if evaluator.control is None else report.control,
        targets=not report.is_trusted or any(gain.low > 0 for gain in targeting_gains),
        withheld=report.verdict == "withheld" or before.withheld,
        withheld_for=tuple(sorted({*withholding_codes(report), *before.withheld_for})),
        unexplored=_unexplored(evaluator, report),
    )


def _unexplored(evaluator: Evaluator, report: Report) -> tuple[str, ...]:
    """The actions not shown to keep the guardrails. With its verdict withheld, a log shows no effect."""
    if not evaluator.roles.guardrails or not evaluator.tally.named:
        return ()
    is_withheld = report.verdict == "withheld"
    shown = {action for action in evaluator.contenders if action == evaluator.control or not is_withheld}
    return tuple(name for action, name in enumerate(evaluator.actions) if action not in shown)


def simple_rule(decider: Decider, pipeline: Pipeline, report: Report) -> RuleSummary | None:
    """The policy's lines if it is a rule; or if it is recommended, a depth-2 rule on its main features."""
    if isinstance(decider.policy, Rule):
        return RuleSummary(rule_lines_of(decider), None, None)
    best = pipeline.evaluator.best
    random = stream(pipeline.seed, "rule")
    columns = {column.name for column in decider.schema.encoder.columns}
    names = [name for name, _ in explanation_of(decider).importances if name in columns][:_RULE_FEATURES]
    applies = report.recommendation.kind == "policy" and not decider.schema.roles.guardrails
    if not applies or not names or pipeline.support.has_starved or len(pipeline.actions) > _RULE_ACTIONS:
        return None
    scored = pipeline.held_out.take(np.arange(min(len(pipeline.held_out.log), _RULE_ROWS)))
    log = replace(scored.log, offered=decider.choosable(scored.log.offered))
    scores = log.robust_rewards(scored.modelled)
    rewards = searchable_rewards(scores if log.weights is None else scores * log.weights[:, None], log)
    features = replace(log.features, columns={name: log.features.columns[name] for name in names})
    encoder = fit_encoder(features, "codes")
    folds = make_folds(log.actions, 3, random, None if pipeline.schema.units_return else log.units)
    groupings = Groupings(encoder.encode(features), rewards, lambda: folds)
    chosen = np.empty(len(log), np.int64)
    search = TreeSearch(groupings.columns, rewards)
    for used, held in folds:
        chosen[held] = search.trees(used, [2])[0].best_for(groupings.columns, held, log.offered[held])
    baseline = log.rewards if best is None else scored.dr_scores(np.full(len(log), best))
    rule_gains = scored.dr_scores(chosen) - baseline
    policy_gains = scored.dr_scores(None) - baseline
    rule_gain = scored.mean(rule_gains)
    policy_gain = scored.mean(policy_gains)
    share = rule_gain.value / policy_gain.value if policy_gain.value > 0 else 0.0
    error = scored.mean(rule_gains - share * policy_gains).error
    steady = error < _STEADY_SHARE * policy_gain.value and policy_gain.error < policy_gain.value / 4
    lines = rule_lines(
        groupings.ungrouped(search.trees(np.arange(len(log)), [2])[0]), encoder, pipeline.actions
    )
    return RuleSummary(lines, rule_gain.interval(), share if steady else None)
