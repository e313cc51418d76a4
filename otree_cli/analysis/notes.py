"""A report's notes: what is worth knowing about how the log was read and estimated, and needs no action."""

import numpy as np

from otree_cli.core.arrays import Floats
from otree_cli.evaluation.evaluator import Evaluator
from otree_cli.evaluation.report import Report
from otree_cli.features.times import missing_time
from otree_cli.logs.crossing import experiment_columns
from otree_cli.logs.schema import LogSchema
from otree_cli.logs.source import LogSource
from otree_cli.logs.structure import IDENTICAL
from otree_cli.logs.validation import LogSummary


def reading_notes(
    source: LogSource, schema: LogSchema, summary: LogSummary, named_actions: bool
) -> dict[str, str]:
    roles = schema.roles
    counts = summary.last.row_counts
    notes = summary.notices | source.notes
    if source.policy and source.policy.priced and not schema.priced and not source.options.action_cost:
        notes["prices"] = (
            f"The policy's prices are in units of {source.policy.roles.measure!r}, so they are not "
            "applied. Give them with --action-cost."
        )
    if source.policy and (note := missing_time(source.first, source.policy.encoder.derived)):
        notes["present"] = note
    if roles.per_unit:
        notes["unit"] = f"Each {roles.unit!r} is one row here, with the {roles.per_unit} of its outcomes."
    elif roles.unit == IDENTICAL:
        notes["unit"] = "Rows with the same features often share their action, so they count as one unit."
    elif roles.unit:
        notes["unit"] = f"Rows that share {roles.unit!r} are judged together, as one unit."
    if schema.units_return and roles.unit != IDENTICAL:
        notes["unit"] += " It is a feature too, since they get different actions."
    if roles.unit and schema.streaming and not summary.counts_all_units:
        notes["unit_count"] = "The number of units is an estimate."
    experiments = [] if schema.crossing else experiment_columns(source.first, roles)
    if column := next((name for name in experiments if name != source.by), None):
        notes["experiments"] = (
            f"{column!r} has several values. If those are different tests, the figures pool them: keep one, "
            f"or see each with --by {column}."
        )
    if not named_actions:
        notes["positions"] = "Each row has its own actions, so a number here is only a position among them."
    if filled := counts.filled:
        notes["blanks"] = f"{filled:,} blank outcome(s) are read as {roles.blank:g}."
    if schema.caps:
        cap = max(roles.sign * limit for limit in schema.caps)
        notes["winsorized"] = (
            f"{roles.measure!r} is capped at {cap:,.6g}, which changes {counts.capped:,} row(s). "
            "The figures are of the capped values."
        )
    return notes


def estimate_notes(
    report: Report, evaluator: Evaluator, schema: LogSchema, times: Floats | None
) -> dict[str, str]:
    roles = schema.roles
    notes = {}
    periods = evaluator.tallies.periods
    if schema.encoder.layout == "hashed" and times is not None and (np.diff(times) < 0).mean() > 0.2:
        time = periods.column if periods else roles.time
        notes["time"] = f"A stream is judged in the file's order, which is not that of {time!r}."
    if periods:
        order = repr(periods.column) if periods.column else "the order of the rows"
        notes["adaptive"] = (
            f"The propensities change with {order}. So actions are compared at the same times, and a time "
            "counts for less if one of them had little chance then. Each action's own mean is not adjusted "
            "like that."
        )
    if evaluator.options.sequential:
        notes["sequential"] = "The intervals hold however often this policy is judged as the log grows."
    if evaluator.options.min_effect and not report.min_effect:
        notes["min_effect"] = "The control's mean may be 0, so give --min-effect as an amount."
    low = evaluator.tally.lowest - evaluator.prices.max()
    high = evaluator.tally.highest - evaluator.prices.min()
    values = [roles.sign * interval.value for interval in (*report.estimates.values(), report.best_constant)]
    if any(abs(value - (low + high) / 2) > (high - low) * 0.5001 > 0 for value in values):
        notes["range"] = (
            f"An estimate lies outside the range of {roles.measure!r}: the reward model, and weighting "
            "rows by their propensities, add noise."
        )
    return notes
