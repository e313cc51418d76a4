"""The checks and notes that a judged log gets."""

import numpy as np

from otree_cli.api.reader import LogReader
from otree_cli.api.sample import Sample
from otree_cli.evaluation.checks import MOST_UNSUPPORTED, check_assignment, overlap_warning
from otree_cli.evaluation.judgement import Judgement
from otree_cli.evaluation.leaks import leak_warnings
from otree_cli.evaluation.tally import Tally
from otree_cli.evaluation.verdict import Baseline
from otree_cli.evaluation.warnings import LogWarning
from otree_cli.features.counts import likely_counts, read_weights
from otree_cli.features.structure import IDENTICAL


def check_log(reader: LogReader, tally: Tally, sample: Sample, baseline: Baseline) -> list[LogWarning]:
    log = sample.as_logged
    roles = reader.roles
    vouched = reader.options.features is not None or bool(reader.earlier and reader.earlier.trusted)
    warnings = [] if vouched else leak_warnings(log, roles)
    choices = {"the policy": sample.judged.choices[0]}
    choices |= {f"policy {number}": chosen for number, chosen in enumerate(sample.judged.choices[1:], 2)}
    if baseline.action is not None:
        choices["the baseline"] = np.full(len(log), baseline.action)
    warnings += check_assignment(log, sample.watched, choices, reader.actions, roles)
    untried = tally.chosen[tally.counts == 0].sum() / tally.chosen.sum()
    if (
        untried > MOST_UNSUPPORTED
        and not reader.by_position
        and not any(warning.code == "no_overlap" for warning in warnings)
    ):
        warnings.append(overlap_warning(untried, "the policy"))
    # Where nearly all rewards are alike, a unit's rows agree by chance.
    varied = (log.rewards == np.median(log.rewards)).mean() < 0.95 or roles.unit == IDENTICAL
    if roles.unit and varied and sample.copies > 0.98 * sample.repeats > 0:
        copies = (
            tally.rows * sample.copies if reader.streaming else tally.rows - len(tally.whole.sums("count"))
        )
        message = (
            f"{'About ' * reader.streaming}{copies:,.0f} rows are copies of others, as a join can make "
            "them. The intervals count each once, but the means are tilted toward them. If they are a "
            "mistake, remove them."
        )
        warnings.append(LogWarning("duplicated_rows", message))
    return warnings


def sorting_warnings(reader: LogReader, tally: Tally, changes: int) -> list[LogWarning]:
    expected = tally.rows * (1 - ((tally.counts / tally.rows) ** 2).sum())
    if reader.roles.unit:  # A unit's rows may lie together, and share their action.
        expected *= len(tally.whole.sums("count")) / tally.rows
    message = (
        "The rows seem to be sorted by action. A stream learns in file order, so the policy is poor and an "
        "estimate would be far off. Shuffle the rows, or choose an in-memory --algo."
    )
    return [LogWarning("sorted_log", message)] * bool(
        not reader.by_position and reader.streaming and expected > 20 and changes < 0.2 * expected
    )


def totals_warnings(reader: LogReader) -> list[LogWarning]:
    totals = reader.head.totals
    roles = reader.roles
    if roles.weight is None and (column := likely_counts(reader.schema.features)):
        return [
            LogWarning(
                "possible_totals", f"{column!r} looks like a count of rows. If it is, add --weight {column}."
            )
        ]
    if totals is None or roles.weight is None:
        return []
    outcomes = totals.text(roles.outcome)
    counts = read_weights(totals, roles.weight)
    others = [
        totals.text(name).tolist() for name in totals.columns if name not in (roles.outcome, roles.weight)
    ]
    message = (
        f"Each group of rows has one {roles.outcome!r} only, which looks like a sum or a mean, and not what "
        "each of its rows got. Give a row for each outcome, with its own count."
    )
    summed = (
        len(set(zip(*others, strict=True))) == len(totals)
        and np.median(counts) >= 10
        and not set(outcomes.tolist()) <= {"0", "1"}
    )
    return [LogWarning("summed_rewards", message)] * bool(summed)


def notes_on(judgement: Judgement, reader: LogReader, tally: Tally, sample: Sample) -> dict[str, str]:
    roles = reader.roles
    notes = {}
    times = sample.judged.log.times
    if (
        (policy := reader.earlier)
        and any(policy.prices)
        and not reader.index.prices.any()
        and not reader.options.action_cost
    ):
        notes["prices"] = (
            f"The policy's prices are in units of {policy.roles.outcome!r}, so they are not applied. "
            f"Give them with --action-cost."
        )
    if roles.unit and roles.unit != IDENTICAL:
        notes["unit"] = f"Rows that share {roles.unit!r} are judged together, as one unit."
    elif roles.unit:
        notes["unit"] = "Rows with the same features share their action, so they are judged as one unit."
    if reader.streaming and times is not None and (np.diff(times) < 0).mean() > 0.2:
        notes["time"] = f"A stream is judged in the file's order, which is not that of {roles.time!r}."
    low = tally.lowest - reader.index.prices.max()
    high = tally.highest - reader.index.prices.min()
    shown = [*judgement.estimates.values(), judgement.best_constant]
    if any(
        abs(roles.sign * interval.value - (low + high) / 2) > (high - low) * 0.5001 > 0 for interval in shown
    ):
        notes["range"] = (
            f"An estimate lies outside the range of {roles.outcome!r}: weighting rows by their "
            f"propensities adds noise."
        )
    return notes
