"""`fit`, `evaluate`, `predict` and `explain`. docs/reference.md describes their keywords."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast, overload

import numpy as np

from otree_cli.analysis.earnings import databases_in, service_earnings
from otree_cli.analysis.evaluating import evaluate_log
from otree_cli.analysis.explaining import explanation_of, rule_lines_of, rule_sql_of
from otree_cli.analysis.fitting import fit_log
from otree_cli.analysis.report_file import check_report, write_report
from otree_cli.api.checks import check_matrix
from otree_cli.api.policy import Policy, WarningListener, as_frame
from otree_cli.core.arrays import as_rows, is_dense
from otree_cli.core.errors import InputError, Listener, check_choice
from otree_cli.deciding.decider import Decider
from otree_cli.deciding.prediction import PredictOptions
from otree_cli.deciding.single_row import decisions_for
from otree_cli.evaluation.earnings import Earnings
from otree_cli.evaluation.explanation import Recommendation
from otree_cli.evaluation.report import Report
from otree_cli.features.selection import Features
from otree_cli.io.permissions import NO_LIMITS, limits_of
from otree_cli.io.source import Origin
from otree_cli.io.table import IN_ROWS, Table
from otree_cli.logs.options import LogOptions
from otree_cli.reports.sql_dialects import DIALECTS
from otree_cli.storage.policy_files import load_decider

if TYPE_CHECKING:
    from pandas import DataFrame

    from otree_cli.api.estimator import Estimator

AnyPolicy: TypeAlias = "Policy | Estimator | str | os.PathLike[str]"


def fit(
    log: Origin,
    *,
    algo: str = "auto",
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    from_policy: Policy | str | os.PathLike[str] | None = None,
    save_recommended: bool = False,
    report: str | os.PathLike[str] | None = None,
    action: str | None = None,
    reward: str | None = None,
    cost: str | None = None,
    propensity: str | None = None,
    unit: str | None = None,
    time: str | None = None,
    baseline: str | None = None,
    weight: str | None = None,
    success: str | None = None,
    eligible: str | None = None,
    action_features: "Origin | None" = None,
    sheet: str | Sequence[str] = (),
    features: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    text: Sequence[str] = (),
    action_cost: Mapping[Hashable, float | str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    drop_invalid: bool = False,
    clip: float | None = None,
    actions: Sequence[Hashable] | None = None,
    reward_range: tuple[float, float] | None = None,
    outcome: str | Sequence[str] = (),
    worth: Mapping[str, float] | None = None,
    guardrail: str | Sequence[str] = (),
    by: str | None = None,
    min_effect: float | str | None = None,
    winsorize: float | None = None,
    per_unit: str | None = None,
    sampling_weight: str | None = None,
    blank_reward: float | None = None,
) -> tuple[Policy, Report]:
    """Learn a policy from a file or a DataFrame, and report its held-out value."""
    options = LogOptions.among(locals())
    check_report(report, log, from_policy, action_features)
    if from_policy is not None and not isinstance(from_policy, Policy | str | os.PathLike):
        raise InputError("from_policy takes what `fit` gave, or its file. A class goes on with partial_fit.")
    earlier = None if from_policy is None else _decider(from_policy)
    decider, result = fit_log(log, options, Listener(), algo, settings or {}, earlier, seed, save_recommended)
    decider.limits = limits_of(log, action_features) | (earlier.limits if earlier else NO_LIMITS)
    write_report(report, result, decider, decider.limits, Listener().notice)
    return Policy(decider), result


@overload
def evaluate(  # type: ignore[overload-overlap]
    policy: None,
    log: Origin,
    *,
    baseline: str | None = None,
    action_cost: Mapping[Hashable, float | str] | None = None,
    sequential: bool = False,
) -> Earnings: ...
@overload
def evaluate(policy: "AnyPolicy | None", log: Origin, **options: Any) -> Report: ...
def evaluate(  # type: ignore[misc]
    policy: "AnyPolicy | None",
    log: Origin,
    *,
    decisions: str | Sequence[str] | None = None,
    against: "AnyPolicy | None" = None,
    probability: str | None = None,
    epsilon: float | None = None,
    sequential: bool = False,
    seed: int = 0,
    report: str | os.PathLike[str] | None = None,
    action: str | None = None,
    reward: str | None = None,
    cost: str | None = None,
    propensity: str | None = None,
    unit: str | None = None,
    time: str | None = None,
    baseline: str | None = None,
    weight: str | None = None,
    success: str | None = None,
    eligible: str | None = None,
    action_features: "Origin | None" = None,
    sheet: str | Sequence[str] = (),
    features: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    text: Sequence[str] = (),
    action_cost: Mapping[Hashable, float | str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    drop_invalid: bool = False,
    clip: float | None = None,
    actions: Sequence[Hashable] | None = None,
    reward_range: tuple[float, float] | None = None,
    outcome: str | Sequence[str] = (),
    worth: Mapping[str, float] | None = None,
    guardrail: str | Sequence[str] = (),
    by: str | None = None,
    min_effect: float | str | None = None,
    winsorize: float | None = None,
    per_unit: str | None = None,
    sampling_weight: str | None = None,
    blank_reward: float | None = None,
) -> Report | Earnings:
    """Evaluate a policy, or with None a column of `decisions`. The keywords default to the policy's.

    With None and only a service's database, it gives what the service earned over its control.
    """
    options = LogOptions.among(locals())
    if policy is None and not decisions and not probability and (databases := databases_in(log)):
        return service_earnings(databases, options, {"against": against, "report": report})
    check_report(report, log, policy, against, action_features)
    columns = [decisions] if isinstance(decisions, str) else list(decisions or ())
    first = None if policy is None else _decider(policy)
    other = None if against is None else _decider(against)
    result = evaluate_log(log, options, Listener(), first, other, columns, seed)
    limits = limits_of(log, action_features).union(*(decider.limits for decider in (first, other) if decider))
    write_report(report, result, first, limits, Listener().notice)
    return result


def predict(
    policy: AnyPolicy,
    contexts: Origin,
    *,
    keep: str | Sequence[str] = (),
    scores: bool = False,
    epsilon: float | None = None,
    budget: float | None = None,
    cap: Mapping[Hashable, float] | None = None,
    eligible: str | None = None,
    action_features: "Origin | None" = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    seed: int | None = None,
    holdout: float | None = None,
    unit: str | None = None,
    baseline: Hashable | None = None,
    salt: str | None = None,
) -> "DataFrame":
    """An action for each row, in the table that `otree predict` writes. Notices come as warnings."""
    kept = [keep] if isinstance(keep, str) else keep
    reading = LogOptions.among(locals() | {"drop": kept})
    options = PredictOptions(
        kept, scores, epsilon, budget, cap, seed, holdout, unit, baseline, salt, reminds=True
    )
    chunks = decisions_for(_decider(policy), _as_origin(contexts), reading, options, WarningListener())
    return as_frame(chunks, contexts)


@dataclass(frozen=True)
class Explained:
    """What `explain` returns."""

    _decider: Decider
    _dialect: str = "sqlite"

    @property
    def recommendation(self) -> Recommendation | None:
        """What `fit` recommended."""
        return explanation_of(self._decider).recommendation

    @property
    def conclusion(self) -> str:
        return " ".join(explanation_of(self._decider).conclusion)

    @property
    def features(self) -> "DataFrame":
        """Each `feature`'s `share` in what drives the choice of action."""
        return _frame(explanation_of(self._decider).importances, ["feature", "share"])

    @property
    def groups(self) -> "DataFrame":
        """Who gets each action, and its held-out effect there."""
        groups = explanation_of(self._decider).groups
        rows = [(group.action, group.share, group.against, *group.effect, group.who) for group in groups]
        return _frame(rows, ["action", "share", "against", "effect", "low", "high", "who"])

    @property
    def rule(self) -> "DataFrame":
        """A rule's lines, as `when` and `action`."""
        return _frame(rule_lines_of(self._decider), ["when", "action"])

    @property
    def sql(self) -> str:
        """A rule as one CASE expression."""
        return rule_sql_of(self._decider, self._dialect).expression

    @property
    def sql_notes(self) -> list[str]:
        """Where that expression may decide unlike `predict`."""
        return rule_sql_of(self._decider, self._dialect).notes


def explain(policy: AnyPolicy, *, dialect: Literal["sqlite", "duckdb", "postgres"] = "sqlite") -> Explained:
    """What drives a policy's choices, and who gets each action. `dialect` is that of a rule's SQL."""
    check_choice("SQL dialect", dialect, DIALECTS)
    return Explained(_decider(policy, explained=True), dialect)


def _decider(policy: AnyPolicy, *, explained: bool = False) -> Decider:
    if isinstance(policy, str | os.PathLike):
        return load_decider(Path(policy))
    if isinstance(policy, type) or not hasattr(policy, "_as_decider"):
        remedy = "Of a search, give its best_estimator_."
        raise InputError(f"Give a policy, its file or a fitted otree_cli model, not {policy!r:.60}. {remedy}")
    return policy._as_decider(explained)


def _as_origin(contexts: Any) -> "Origin | Table":
    """An array or a sparse matrix becomes a table, for a class that was fitted on one."""
    if not isinstance(contexts, np.ndarray) and not hasattr(contexts, "tocsr"):
        return cast("Origin", contexts)
    matrix = check_matrix(contexts, gaps=True)
    if is_dense(matrix):
        return Table("the array", dict(Features.of_matrix(matrix).columns), np.arange(len(matrix)), IN_ROWS)  # type: ignore[arg-type]
    return Table("the matrix", {}, np.arange(matrix.shape[0]), IN_ROWS, sparse=as_rows(matrix))


def _frame(rows: Sequence[Sequence[object]], columns: list[str]) -> "DataFrame":
    import pandas as pd

    return pd.DataFrame(list(rows), columns=columns)
